// The entry point of `muster`: the table of commands, the top-level help, and the dispatch to a
// command, including the hidden ones that muster runs as its own child processes.
#include <algorithm>
#include <array>
#include <variant>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/log_queue.h"
#include "base/message_text.h"
#include "base/version.h"
#include "check/preflight.h"
#include "check/run/worker_main.h"
#include "cli/commands/commands.h"
#include "cli/commands/completion.h"
#include "cli/commands/over_ssh.h"
#include "cli/flags/typing_mistakes.h"
#include "cli/init_signals.h"
#include "cli/print_result.h"
#include "client/bridge/python_bridge.h"
#include "launcher/process/keeper.h"
#include "launcher/torchrun_worker_store.h"
#include "proto/messages.h"
#include "server/grpc_log.h"
#include "ssh/login_command.h"
#include "ssh/relay.h"

#if __has_include("absl/log/globals.h")
#include "absl/log/globals.h"
#endif

namespace muster::cli {
namespace {

struct CommandEntry {
  absl::string_view section;
  absl::string_view name;
  absl::string_view summary;
  std::variant<Command*, ReportingCommand*> run;
};

constexpr auto kCommands = std::to_array<CommandEntry>({
    {"Jobs", "serve", "Run a store for the nodes to meet at", Serve},
    {"Jobs", "check", "Test that these nodes and GPUs can train together", Check},
    {"Jobs", "run", "Start this node's workers, in place of torchrun", Run},
    {"Jobs", "env", "Print the variables that send PyTorch to a store", PrintTorchVariables},
    {"Jobs", "token", "Print the token that opens your stores, or one job", PrintToken},
    {"Jobs", "reset", "Delete a job's keys and fail its waiters", Reset},
    {"Jobs", "copy-state", "Copy a store's state between a folder and etcd", CopyState},
    {"Watching", "status", "Show who is there, who waits and who is missing", Status},
    {"Watching", "history", "Show a job's attempts, and how each ended", History},
    {"Watching", "logs", "Print a worker's output", Logs},
    {"Watching", "stacks", "Print the Python stacks of a running job's ranks", Stacks},
    {"Steering", "stop", "Stop a job, giving its workers time to save", Stop},
    {"Steering", "restart", "Restart a job's workers", Restart},
    {"Steering", "exclude", "Leave hosts out of a job, or list those left out", Exclude},
    {"Keys", "set", "Set a key", Set},
    {"Keys", "get", "Wait for a key and print its value", Get},
    {"Keys", "wait", "Wait for keys", Wait},
    {"Keys", "add", "Add to a counter", Add},
    {"Keys", "append", "Append to a key", Append},
    {"Keys", "delete", "Delete keys", Delete},
    {"Keys", "list", "List keys", List},
    {"Collectives", "barrier", "Wait for every rank", Barrier},
    {"Collectives", "broadcast", "Give every rank one rank's value", Broadcast},
    {"Collectives", "allgather", "Give every rank all ranks' values", AllGather},
    {"Shell", "completion", "Print the script for Tab completion", Completion},
});

std::string Overview() {
  std::string text =
      "muster gets the processes of a training job talking, or says who is missing and why.\n\n"
      "Usage: muster COMMAND [FLAGS]\n";
  absl::string_view section;
  for (const CommandEntry& entry : kCommands) {
    if (std::exchange(section, entry.section) != entry.section)
      absl::StrAppend(&text, "\n", section, ":\n");
    absl::StrAppendFormat(&text, "  %-12s%s\n", entry.name, entry.summary);
  }
  return text +
         "\nExamples:\n"
         "  muster check                  # this machine alone\n"
         "  muster serve                  # on one host; paste the line that it prints on each "
         "node\n"
         "  muster check --nnodes 4       # then these two on each node\n"
         "  muster run --nnodes 4 train.py\n"
         "  muster run --ssh --hosts hosts.txt train.py    # or start them all from here\n"
         "\n`muster COMMAND --help` describes a command, and `muster --version` prints the "
         "version.\n"
         "Exit codes: 0 done, 1 failed, 2 bad usage, 3 timed out, 4 no store, 5 port in use, 6 "
         "refused.\n";
}

const CommandEntry* Find(const std::string& name) {
  const auto* entry = std::find_if(kCommands.begin(), kCommands.end(),
                                   [&name](const CommandEntry& e) { return e.name == name; });
  return entry == kCommands.end() ? nullptr : entry;
}

absl::StatusOr<int> ZeroIfOk(const absl::Status& status) {
  if (!status.ok()) return status;
  return 0;
}

absl::StatusOr<int> Invoke(const CommandEntry& entry, Invocation& invocation) {
  if (auto* const* plain = std::get_if<Command*>(&entry.run)) return ZeroIfOk((*plain)(invocation));
  return (*std::get_if<ReportingCommand*>(&entry.run))(invocation);
}

// Returns a command's flags for shell completion, without running the command.
std::vector<FlagInfo> FlagsOf(const std::string& command) {
  Invocation invocation;
  invocation.command = command;
  invocation.listed_flags.emplace();
  if (const CommandEntry* entry = Find(command)) Invoke(*entry, invocation).IgnoreError();
  return invocation.listed_flags.value_or(std::vector<FlagInfo>());
}

absl::Status PrintCandidates(std::vector<std::string> words) {
  std::vector<Candidate> commands;
  commands.reserve(kCommands.size());
  for (const CommandEntry& entry : kCommands)
    commands.push_back({std::string(entry.name), std::string(entry.summary)});
  return Print(CompleteWords(std::move(words), commands, FlagsOf));
}

absl::StatusOr<int> Dispatch(std::vector<std::string> words, Invocation& invocation) {
  if (words.empty()) return UsageError("no command was given").Hint("`muster --help` lists them");
  // A line of a script from Windows ends with a carriage return.
  if (words.size() == 1) absl::StripTrailingAsciiWhitespace(&words[0]);
  if (words[0] == check::kWorkerCommand) return check::RunWorker(words.back());
  if (words[0] == check::kCheckAloneCommand)
    return ZeroIfOk(check::CheckAlone({words.begin() + 1, words.end()}));
  if (words[0] == launcher::kKeeperCommand)
    return launcher::RunKeeper({words.begin() + 1, words.end()});
  if (words[0] == bridge::kBridgeCommand)
    return bridge::RunBridge({words.begin() + 1, words.end()});
  if (words[0] == launcher::kTorchrunWorkerStoreCommand) return launcher::RunTorchrunWorkerStore();
  if (words[0] == ssh::kRelayCommand) return ssh::RunRelay();
  if (words[0] == ssh::kTaskCommand) return RunSshTask({words.begin() + 1, words.end()});
  if (words[0] == kCompleteCommand)
    return ZeroIfOk(PrintCandidates({words.begin() + 1, words.end()}));
  if (words[0] == "--version" || words[0] == "version")
    return ZeroIfOk(Print(absl::StrCat("muster ", Version(), "\n")));
  if (words[0] == "help") words[0] = "--help";

  const auto command =
      words.begin() + static_cast<ptrdiff_t>(std::min(FindCommandWord(words), words.size()));
  if (command == words.end() && (words[0] == "--help" || words[0] == "-h"))
    return ZeroIfOk(Print(Overview()));
  const CommandEntry* entry = command == words.end() ? nullptr : Find(*command);
  if (entry == nullptr) {
    return UsageError(command == words.end() ? "no command was given"
                                             : "unknown command " + Quoted(*command))
        .Hint("`muster --help` lists them");
  }
  invocation.command = *command;
  words.erase(command);
  invocation.arguments = std::move(words);
  return Invoke(*entry, invocation);
}

// Versions of gRPC that log through Abseil report every closed connection. Older ones do not.
void QuietenGrpc() {
#if __has_include("absl/log/globals.h")
  if (!Env("GRPC_VERBOSITY")) absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
#endif
}

int Main(const std::vector<std::string>& words) {
  ExitOnSignalsIfInit();
  QueueAllMessages();
  QuietenGrpc();
  RouteGrpcLog([](const std::string& text) { return absl::StrCat("warning: ", text, "\n"); });
  // Debian's build of Abseil checks for deadlocks each time gRPC takes a lock, at a cost that grows
  // with the number of connections.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  Invocation invocation;
  const absl::StatusOr<int> exit_code = Dispatch(words, invocation);
  if (exit_code.ok()) return *exit_code;
  const absl::Status error = ExplainTypingMistake(exit_code.status(), words);
  PrintError(error);
  if (invocation.json) {
    Print(absl::StrCat("{\"error\":", ToJson(ToProblem(error)), "}\n")).IgnoreError();
  }
  LimitLogWaits(kLastErrorTime);
  AwaitLog();
  return ExitCode(error);
}

}  // namespace
}  // namespace muster::cli

int main(int argc, char** argv) {
  const int exit_code = muster::cli::Main({argv + 1, argv + argc});
  muster::FlushLog();
  return exit_code;
}
