// `muster run`, which parses torchrun's flags and starts the launcher.
#include <functional>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "check/preflight.h"
#include "check/run/take_inventory.h"
#include "cli/commands/commands.h"
#include "cli/flags/hosting_flags.h"
#include "cli/flags/run_flags.h"
#include "cli/print_result.h"
#include "launcher/launch.h"
#include "launcher/process/worker_count.h"

namespace muster::cli {

absl::Status Run(Invocation& invocation) {
  if (invocation.listed_flags) {
    invocation.listed_flags = ListRunFlags();
    return absl::OkStatus();
  }
  MUSTER_ASSIGN_OR_RETURN(RunRequest request, ParseRunFlags(invocation.arguments));
  if (!request.help.empty()) {
    return Print(absl::StrCat(
        "Starts this node's workers, as torchrun does. Run the same command on every node, in any\n"
        "order. It takes all of torchrun's flags and PET_ variables.\n\n"
        "Usage: muster run [FLAGS] SCRIPT [ARGUMENT...]\n\nFlags:\n",
        request.help,
        "\nExamples:\n  muster run train.py --epochs 90\n"
        "  muster run --nnodes 4 --addr 10.0.0.5 --max-restarts 3 train.py\n"
        "  srun muster run train.py\n"));
  }
  launcher::Options& options = request.options;
  MUSTER_ASSIGN_OR_RETURN(const discovery::RendezvousConfig config,
                          ResolveRendezvous(request.rendezvous));
  MUSTER_ASSIGN_OR_RETURN(
      options.workers,
      launcher::ChooseWorkerCount(request.workers, request.torchrun_style, check::CountUsableGpus));
  if (!request.check) return launcher::Launch(options, config, nullptr);
  check::Options check_options;
  check_options.allow_uneven = request.allow_uneven;
  check_options.credentials = config.credentials;
  return launcher::Launch(
      options, config,
      std::bind_front(check::CheckBeforeRun, check_options, options.last_call, options.timeout));
}

}  // namespace muster::cli
