// `muster env`, which prints the variables that send PyTorch to a store as lines for a shell.
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/token_file.h"
#include "cli/commands/commands.h"
#include "cli/flags/client_flags.h"
#include "cli/print_result.h"
#include "discovery/torch_variables.h"

namespace muster::cli {
namespace {

// Parses the flags and prints the variables. Sets `job` to the job that was asked for, even if it
// then fails.
absl::Status PrintVariables(const Invocation& invocation, Parser& parser, ClientFlags& flags,
                            std::optional<std::string>& job) {
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  if (!flags.job) {
    MUSTER_ASSIGN_OR_RETURN(flags.job, discovery::JobOfScheduler(flags.credentials));
  }
  job = flags.job;
  MUSTER_ASSIGN_OR_RETURN(const auto variables, discovery::RequestTorchVariables(flags.Options()));
  if (invocation.json) return PrintIfJson(invocation, "variables", variables);
  std::string text;
  for (const auto& [name, value] : variables) {
    absl::StrAppend(&text, "export ", name, "=", ShellWord(value), "\n");
  }
  return Print(text);
}

}  // namespace

absl::Status PrintTorchVariables(Invocation& invocation) {
  Parser parser(
      invocation,
      {"",
       "Prints the variables that send an unchanged PyTorch script, or torchrun, to the\n"
       "store, and admits this host to the job there. A named job gets a port of its own, so\n"
       "that several can run at once. If MUSTER_TOKEN is set, it becomes that job's token.",
       "eval \"$(muster env)\"; RANK=0 WORLD_SIZE=2 python train.py\n"
       "eval \"$(muster env --job llama)\"; torchrun --nnodes 2 --node-rank 0 train.py"});
  ClientFlags flags(parser, "the store");
  std::optional<std::string> job;
  const absl::Status status = PrintVariables(invocation, parser, flags, job);
  if (status.ok() || invocation.json || invocation.listed_flags) return status;
  Error error(status);
  std::string text;
  // A script that ignores this failure must not run in the job of an earlier `muster env`.
  if (discovery::HasEarlierTorchVariables()) {
    text = absl::StrCat("unset ", absl::StrJoin(discovery::kTorchPortVariables, " "), "\n");
    if (job) absl::StrAppend(&text, "export MUSTER_JOB=", ShellWord(*job), "\n");
    if (absl::IsPermissionDenied(status) &&
        (Env(kTokenVariable) || !flags.credentials.token.empty())) {
      error.Note(
          "an earlier `muster env` in this shell set MUSTER_TOKEN to its own job's token; set the "
          "first token again, or run each job in a subshell");
    }
  }
  // `eval` ignores this command's exit code, so `false` is printed to make the `eval` fail.
  if (isatty(STDOUT_FILENO) == 0) Print(text + "false\n").IgnoreError();
  return error;
}

}  // namespace muster::cli
