// `muster run`, which parses torchrun's flags and starts the launcher.
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/console.h"
#include "base/error.h"
#include "check/preflight.h"
#include "check/run/take_inventory.h"
#include "cli/commands/commands.h"
#include "cli/flags/hosting_flags.h"
#include "cli/flags/run_flags.h"
#include "cli/print_result.h"
#include "launcher/launch.h"
#include "launcher/process/worker_count.h"
#include "launcher/result_file.h"

namespace muster::cli {
namespace {

absl::Status Launch(RunRequest& request,
                    const std::function<void(const launcher::Exit&)>& on_exit) {
  launcher::Options& options = request.options;
  MUSTER_ASSIGN_OR_RETURN(discovery::RendezvousConfig config,
                          ResolveRendezvous(request.rendezvous));
  // A job that has a name or may restart is one that its owner may want to look into.
  config.is_open_to_user = !config.given_name.empty() || options.max_restarts > 0;
  MUSTER_ASSIGN_OR_RETURN(
      options.workers,
      launcher::ChooseWorkerCount(request.workers, request.torchrun_style, check::CountUsableGpus));
  if (!request.check) return launcher::Launch(options, config, nullptr, on_exit);
  check::Options check_options;
  check_options.allow_uneven = request.allow_uneven;
  check_options.credentials = config.credentials;
  const auto preflight = [&](discovery::StoreLocator& locator,
                             const Deadline& deadline) -> absl::StatusOr<launcher::CheckCommand> {
    MUSTER_ASSIGN_OR_RETURN(const std::optional<int> gpus,
                            check::CheckBeforeRun(check_options, options.last_call, options.timeout,
                                                  locator, deadline));
    return launcher::CheckCommand{check::CommandToCheckAlone(check_options, config.nodes_max == 1),
                                  gpus};
  };
  return launcher::Launch(options, config, preflight, on_exit);
}

// An earlier run's success must not outlast a command line that is wrong. It is not known which of
// its words are muster's, so this touches only files that hold a result.
void ReplaceEarlierResults(const std::vector<std::string>& words, const absl::Status& error) {
  for (size_t i = 0; i < words.size(); ++i) {
    const auto [flag, value] =
        std::pair<std::string, std::string>(absl::StrSplit(words[i], absl::MaxSplits('=', 1)));
    if (!flag.starts_with("--res") || !std::string_view("--result").starts_with(flag)) continue;
    const std::string& path = value.empty() && i + 1 < words.size() ? words[i + 1] : value;
    if (launcher::HoldsResult(path)) launcher::WriteResultFile(path, {error}).IgnoreError();
  }
}

}  // namespace

absl::Status Run(Invocation& invocation) {
  if (invocation.listed_flags) {
    invocation.listed_flags = ListRunFlags();
    return absl::OkStatus();
  }
  absl::StatusOr<RunRequest> parsed = ParseRunFlags(invocation.arguments);
  if (!parsed.ok()) ReplaceEarlierResults(invocation.arguments, parsed.status());
  MUSTER_ASSIGN_OR_RETURN(RunRequest request, std::move(parsed));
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
  const std::optional<std::string>& result_file = request.result_file;
  if (result_file) MUSTER_RETURN_IF_ERROR(launcher::ClearResultFile(*result_file));
  // The result is written before the console is waited for, which may take for ever.
  std::optional<absl::Status> written;
  const auto write_result = [&](const launcher::Exit& exit) {
    if (result_file && !written) written = launcher::WriteResultFile(*result_file, exit);
  };
  const absl::Status status = Launch(request, write_result);
  write_result({status});
  if (written && !written->ok() && !status.ok()) PrintWarning(Error(*written).Text());
  return status.ok() ? written.value_or(status) : status;
}

}  // namespace muster::cli
