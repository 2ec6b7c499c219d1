// `muster token`, which prints the user's token, or one that opens a single job.
#include "base/error.h"
#include "base/token_file.h"
#include "cli/commands/commands.h"
#include "cli/flags/credential_flags.h"
#include "cli/print_result.h"
#include "proto/validate.h"

namespace muster::cli {

absl::Status PrintToken(Invocation& invocation) {
  Parser parser(
      invocation,
      {"",
       "Prints your token, which opens every job in your stores, and makes it if need be.\n"
       "On another host, set MUSTER_TOKEN to it, or save it as ~/.config/muster/token.",
       "muster token\nmuster token --job llama"});
  std::optional<std::string> job;
  parser.Text("--job", "NAME", job,
              "Print a token that opens only this job, and those under NAME/");
  Credentials credentials;
  DeclareCredentialFlag(parser, kTokenFlag, credentials);
  parser.Json();
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  // An empty name most likely comes from an unset shell variable. Treating it as no --job would
  // print the token that opens every job.
  if (job == "") return UsageError("--job: the name is empty");
  MUSTER_RETURN_IF_ERROR(ValidateName("job name", job.value_or("")));
  MUSTER_ASSIGN_OR_RETURN(const Token own, FindOrMakeToken(credentials.token));
  MUSTER_ASSIGN_OR_RETURN(const Token token, own.ForJob(job.value_or(own.job())));
  return invocation.json ? PrintIfJson(invocation, "token", token.Text())
                         : Print(token.Text() + "\n");
}

}  // namespace muster::cli
