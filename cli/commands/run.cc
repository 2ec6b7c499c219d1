// `muster run`, which parses torchrun's flags and starts the launcher, here or on each host.
#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/console.h"
#include "base/error.h"
#include "check/preflight.h"
#include "check/run/take_inventory.h"
#include "cli/commands/commands.h"
#include "cli/commands/over_ssh.h"
#include "cli/flags/hosting_flags.h"
#include "cli/flags/run_flags.h"
#include "cli/print_result.h"
#include "launcher/launch.h"
#include "launcher/process/worker_count.h"
#include "launcher/result_file.h"
#include "ssh/run_on_hosts.h"
#include "ssh/verdict.h"

namespace muster::cli {
namespace {

// A signal reaches each host over a connection of its own, and some are slower than others.
constexpr absl::Duration kSignalSkewOverSsh = absl::Seconds(5);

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
    MUSTER_ASSIGN_OR_RETURN(const check::PreflightVerdict verdict,
                            check::CheckBeforeRun(check_options, options.last_call, options.timeout,
                                                  locator, deadline));
    return launcher::CheckCommand{check::CommandToCheckAlone(check_options, config.nodes_max == 1),
                                  verdict.gpus, verdict.is_left_out};
  };
  return launcher::Launch(options, config, preflight, on_exit);
}

// Returns the arguments of `muster` on each host, without the flags that this machine deals with.
std::vector<std::string> WordsForHosts(const RunRequest& request) {
  std::vector<std::string> words = {"run"};
  for (const auto& [name, value] : request.typed_flags) {
    if (name == "ssh" || name == "hosts" || name == "result" || name == "token-file") continue;
    words.push_back(absl::StrCat("--", name, value ? "=" : "", value.value_or("")));
  }
  const launcher::Program& program = request.options.program;
  words.insert(words.end(), {"--", program.name});
  words.insert(words.end(), program.arguments.begin(), program.arguments.end());
  return words;
}

absl::Status LaunchOverSsh(const RunRequest& request,
                           const std::function<void(const launcher::Exit&)>& on_exit) {
  const launcher::Options& options = request.options;
  if (options.local_address)
    return UsageError("--ssh contradicts --local-addr, since each host has another address");
  MUSTER_ASSIGN_OR_RETURN(ssh::Job job, MakeSshJob(request.logins, WordsForHosts(request),
                                                   request.rendezvous, &options.program));
  job.grace = options.grace;
  job.stop_signals = options.stop_signals;
  if (std::ranges::count(request.typed_flags, "timeout", &TypedFlag::name) > 0)
    job.login_time = options.timeout;
  return ssh::RunOnHosts(job, [&](const ssh::Outcome& outcome) {
    std::vector<std::string> warnings;
    const launcher::Exit exit = ssh::VerdictOfRun(job, outcome, warnings);
    for (const std::string& warning : warnings) PrintWarning(warning);
    on_exit(exit);
    return exit.status;
  });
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

absl::Status RunAsTask(Invocation& invocation, ssh::Task& task) {
  MUSTER_ASSIGN_OR_RETURN(RunRequest request, ParseRunFlags(invocation.arguments));
  task.Place(request.rendezvous);
  request.options.signal_skew = kSignalSkewOverSsh;
  return Launch(request, [&task](const launcher::Exit& exit) { task.SendResult(exit); });
}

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
        "  muster run --ssh --hosts hosts.txt train.py\n"
        "  srun muster run train.py\n"));
  }
  const std::optional<std::string>& result_file = request.result_file;
  if (result_file) MUSTER_RETURN_IF_ERROR(launcher::ClearResultFile(*result_file));
  // The result is written before the console is waited for, which may take for ever.
  std::optional<absl::Status> written;
  const auto write_result = [&](const launcher::Exit& exit) {
    if (result_file && !written) written = launcher::WriteResultFile(*result_file, exit);
  };
  const absl::Status status =
      request.ssh ? LaunchOverSsh(request, write_result) : Launch(request, write_result);
  write_result({status});
  if (written && !written->ok() && !status.ok()) PrintWarning(Error(*written).Text());
  return status.ok() ? written.value_or(status) : status;
}

}  // namespace muster::cli
