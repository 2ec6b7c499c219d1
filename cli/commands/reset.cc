// `muster reset`, which deletes a job's keys and fails the calls that wait in it.
#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/error.h"
#include "base/message_text.h"
#include "cli/commands/commands.h"
#include "cli/flags/client_flags.h"
#include "cli/print_result.h"

namespace muster::cli {

absl::Status Reset(Invocation& invocation) {
  Parser parser(invocation, {"", "Deletes one job's keys, and fails everything that waits in it.",
                             "muster reset --job llama"});
  bool force = false;
  parser.Switch("--force", force, "Even if the job is running: its attempt is ended");
  const ClientFlags flags(parser, "the store", kInspectionTimeout);
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  MUSTER_ASSIGN_OR_RETURN(Client client, flags.Connect());
  MUSTER_ASSIGN_OR_RETURN(const int64_t deleted, client.Reset(force));
  PrintInfo(absl::StrCat("reset job ", Quoted(client.job()), ", which had ",
                         Count(static_cast<uint64_t>(deleted), "key")));
  return PrintIfJson(invocation, "deleted", deleted);
}

}  // namespace muster::cli
