// The commands that read and write keys: `muster set`, `get`, `wait`, `add`, `append`, `delete` and
// `list`.
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/parse_integer.h"
#include "cli/commands/commands.h"
#include "cli/flags/client_flags.h"
#include "cli/print_result.h"

namespace muster::cli {

absl::Status Set(Invocation& invocation) {
  Parser parser(
      invocation,
      {"KEY VALUE",
       "Sets a key. A VALUE of `-` is read from standard input, byte for byte.\n"
       "If a condition is given and does not hold, nothing is written and the exit code is 6.",
       "muster set checkpoint /data/step-9000\n"
       "muster set config - < config.yaml\n"
       "muster set leader \"$(hostname)\" --if-absent"});
  bool if_absent = false;
  std::optional<std::string> if_equal;
  parser.Switch("--if-absent", if_absent, "Only if the key does not exist");
  parser.ExactText("--if-equal", "OLD", if_equal, "Only if the key holds OLD");
  ClientFlags flags(parser, "the store");
  flags.DeclareAllAttempts(parser);
  MUSTER_ASSIGN_OR_RETURN(const auto operands, parser.Parse(2, 2));
  if (if_absent && if_equal) return UsageError("--if-absent and --if-equal cannot both hold");
  const std::string& key = operands[0];
  MUSTER_ASSIGN_OR_RETURN(const std::string value, ReadValue(operands[1]));
  MUSTER_ASSIGN_OR_RETURN(Client client, flags.Connect());

  if (!if_absent && !if_equal) {
    MUSTER_RETURN_IF_ERROR(client.Set(key, value));
  } else {
    MUSTER_ASSIGN_OR_RETURN(const CompareSetResult result, client.CompareSet(key, if_equal, value));
    if (!result.written) {
      const char* why = if_absent ? "it exists already" : "it holds another value";
      return Error(absl::StatusCode::kFailedPrecondition,
                   absl::StrCat("key ", Quoted(key),
                                " was not set: ", result.value ? why : "it does not exist"));
    }
  }
  return PrintIfJson(invocation, "written", true);
}

absl::Status Get(Invocation& invocation) {
  Parser parser(
      invocation,
      {"KEY",
       "Waits for a key, and prints its value. In a pipe or a file, that is the exact bytes.",
       "checkpoint=$(muster get checkpoint --timeout 10m)\n"
       "muster get config --timeout 0 > config.yaml"});
  ClientFlags flags(parser, "the store and the key");
  flags.DeclareAllAttempts(parser);
  MUSTER_ASSIGN_OR_RETURN(const auto operands, parser.Parse(1, 1));
  MUSTER_ASSIGN_OR_RETURN(Client client, flags.Connect());
  MUSTER_ASSIGN_OR_RETURN(const std::string value, client.Get(operands[0]));
  return PrintValue(invocation, value);
}

absl::Status Wait(Invocation& invocation) {
  Parser parser(invocation, {"KEY...", "Waits until all the keys exist.",
                             "muster wait data-ready model-ready --timeout 1h"});
  ClientFlags flags(parser, "the store and the keys");
  flags.DeclareAllAttempts(parser);
  MUSTER_ASSIGN_OR_RETURN(const auto keys, parser.Parse(1, Parser::kUnlimited));
  MUSTER_ASSIGN_OR_RETURN(Client client, flags.Connect());
  MUSTER_RETURN_IF_ERROR(client.Wait(keys));
  return PrintIfJson(invocation, "keys", keys);
}

absl::Status Add(Invocation& invocation) {
  Parser parser(invocation, {"KEY N", "Adds N to a counter, which starts at 0, and prints the sum.",
                             "ticket=$(muster add tickets 1)\nmuster add slots -1"});
  ClientFlags flags(parser, "the store");
  flags.DeclareAllAttempts(parser);
  MUSTER_ASSIGN_OR_RETURN(const auto operands, parser.Parse(2, 2));
  MUSTER_ASSIGN_OR_RETURN(const int64_t delta,
                          ParseInteger(operands[1], "N", INT64_MIN, INT64_MAX));
  MUSTER_ASSIGN_OR_RETURN(Client client, flags.Connect());
  MUSTER_ASSIGN_OR_RETURN(const int64_t sum, client.Add(operands[0], delta));
  return PrintNumber(invocation, "value", sum);
}

absl::Status Append(Invocation& invocation) {
  Parser parser(
      invocation,
      {"KEY VALUE",
       "Appends to a key, which starts empty. A VALUE of `-` is read from standard input.",
       "hostname | muster append hosts -"});
  ClientFlags flags(parser, "the store");
  flags.DeclareAllAttempts(parser);
  MUSTER_ASSIGN_OR_RETURN(const auto operands, parser.Parse(2, 2));
  MUSTER_ASSIGN_OR_RETURN(const std::string value, ReadValue(operands[1]));
  MUSTER_ASSIGN_OR_RETURN(Client client, flags.Connect());
  MUSTER_ASSIGN_OR_RETURN(const int64_t length, client.Append(operands[0], value));
  return PrintIfJson(invocation, "length", length);
}

absl::Status Delete(Invocation& invocation) {
  Parser parser(invocation, {"KEY...", "Deletes keys. One that does not exist is no error.",
                             "muster delete data-ready"});
  const ClientFlags flags(parser, "the store");
  MUSTER_ASSIGN_OR_RETURN(const auto keys, parser.Parse(1, Parser::kUnlimited));
  MUSTER_ASSIGN_OR_RETURN(Client client, flags.Connect());
  MUSTER_ASSIGN_OR_RETURN(const int64_t deleted, client.Delete(keys));
  return PrintIfJson(invocation, "deleted", deleted);
}

absl::Status List(Invocation& invocation) {
  Parser parser(invocation, {"[PREFIX]", "Prints the job's keys, sorted, one per line.",
                             "muster list shard/ --job llama"});
  ClientFlags flags(parser, "the store", kInspectionTimeout);
  flags.DeclareAllAttempts(parser);
  MUSTER_ASSIGN_OR_RETURN(const auto operands, parser.Parse(0, 1));
  MUSTER_ASSIGN_OR_RETURN(Client client, flags.Connect());
  MUSTER_ASSIGN_OR_RETURN(const auto keys, client.List(operands.empty() ? "" : operands[0]));
  return PrintValues(invocation, "keys", keys);
}

}  // namespace muster::cli
