// `muster copy-state`, which moves a store's state into etcd, or makes a backup of it.
#include "server/copy_state.h"

#include <csignal>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "cli/commands/commands.h"
#include "cli/print_result.h"

namespace muster::cli {

absl::Status CopyState(Invocation& invocation) {
  Parser parser(
      invocation,
      {"FROM TO",
       "Copies a store's whole state. Each of FROM and TO is a folder or an etcd:// URL.\n"
       "TO must hold no state. Stop the store first, unless this is a backup from etcd.",
       "muster copy-state /var/lib/muster etcd://10.0.0.1:2379/muster\n"
       "muster copy-state etcd://10.0.0.1:2379/muster ./backup"});
  parser.Json();
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> operands, parser.Parse(2, 2));
  MUSTER_ASSIGN_OR_RETURN(const StatePlace from, ParseStatePlace(operands[0]));
  MUSTER_ASSIGN_OR_RETURN(const StatePlace to, ParseStatePlace(operands[1]));
  // A write past the limit on file size then fails as on a full disk.
  signal(SIGXFSZ, SIG_IGN);
  MUSTER_ASSIGN_OR_RETURN(const CopiedState copied, muster::CopyState(from, to));
  return Print(invocation.json
                   ? absl::StrCat("{\"jobs\":", copied.jobs, ",\"keys\":", copied.keys, "}\n")
                   : absl::StrCat("copied ", Count(copied.jobs, "job"), " with ",
                                  Count(copied.keys, "key"), "\n"));
}

}  // namespace muster::cli
