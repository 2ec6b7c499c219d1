// `muster run`.
#include <sched.h>

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/error.h"
#include "base/text.h"
#include "check/check_nodes.h"
#include "check/run/take_inventory.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/run_flags.h"
#include "launcher/launch.h"

namespace muster::cli {
namespace {

constexpr int kLocalWorkersMax = 4096;

int CountCpus() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
}

absl::StatusOr<int> ChooseWorkers(const RunRequest& request) {
  if (!request.workers && request.torchrun_style) return 1;
  if (request.workers == "cpu") return CountCpus();
  if (request.workers && request.workers != "gpu" && request.workers != "auto") {
    const auto number = ParseInteger(*request.workers, "--nproc-per-node", 1, kLocalWorkersMax);
    if (!number.ok())
      return Error(number.status()).Hint("besides a number, it takes gpu, cpu or auto");
    return static_cast<int>(*number);
  }
  MUSTER_ASSIGN_OR_RETURN(const int gpus, check::CountUsableGpus());
  if (gpus == 0 && request.workers == "gpu")
    return UsageError("--nproc-per-node is gpu, but no GPU is visible");
  if (gpus == 0 && request.workers == "auto") return CountCpus();
  if (!request.workers) {
    PrintInfo(gpus == 0 ? "starting 1 worker, since no GPU is visible; --nproc-per-node sets more"
                        : absl::StrCat("starting ", Count(static_cast<uint64_t>(gpus), "worker"),
                                       ", one for each visible GPU"));
  }
  return std::max(gpus, 1);
}

}  // namespace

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
                          discovery::ResolveRendezvousConfig(request.rendezvous));
  MUSTER_ASSIGN_OR_RETURN(options.workers, ChooseWorkers(request));
  if (!config.given_name.empty()) {
    options.elastic_id = config.given_name;
  } else if (config.hosting != discovery::RendezvousConfig::Hosting::kAlone ||
             options.master_port) {
    options.elastic_id = "none";
  }
  if (options.workers > 1 && std::getenv("OMP_NUM_THREADS") == nullptr) {
    PrintInfo("setting OMP_NUM_THREADS=1, so that the workers do not overload the CPUs");
  }
  if (!request.check) return launcher::Launch(options, config, nullptr);
  const launcher::Options before_check = options;
  // The check has gathered the nodes, so a long last call would only wait for the bad ones.
  options.last_call = std::min(options.last_call, absl::Seconds(5));
  check::Options check_options;
  check_options.allow_uneven = request.allow_uneven;
  return launcher::Launch(options, config,
                          std::bind_front(check::CheckBeforeRun, check_options,
                                          before_check.last_call, before_check.timeout));
}

}  // namespace muster::cli
