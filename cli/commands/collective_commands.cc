// `muster barrier`, `muster broadcast` and `muster allgather`, which let shell scripts take part in
// collectives.
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/parse_integer.h"
#include "base/rank_set.h"
#include "base/time.h"
#include "cli/commands/commands.h"
#include "cli/flags/client_flags.h"
#include "cli/print_result.h"
#include "client/build_requests.h"

namespace muster::cli {
namespace {

constexpr int kRankMax = INT32_MAX;

// Declares the flags that the three commands share, and decides how the script takes part. In a
// worker of `muster run` it acts for that worker's rank, and otherwise it is a guest.
class Participant {
 public:
  explicit Participant(Parser& parser) : flags_(Declare(parser), "the store and the other ranks") {}

  // Returns a client that is ready for the collective. Call it after parsing.
  absl::StatusOr<Client> Connect() {
    MUSTER_ASSIGN_OR_RETURN(Client client, flags_.Connect());
    const bool launched =
        !world_size_ && IsLaunchedWorker(client.job(), Variables::OfThisProcess());
    const std::string source = world_size_ ? "--world-size" : "WORLD_SIZE";
    MUSTER_RETURN_IF_ERROR(FillFromVariable(rank_, "RANK", 0));
    MUSTER_RETURN_IF_ERROR(FillFromVariable(world_size_, "WORLD_SIZE", 1));
    if (!rank_) return UsageError("the rank is not known").Hint("pass --rank, or set RANK");
    if (launched) {
      const absl::Time deadline = Now() + flags_.timeout;
      MUSTER_RETURN_IF_ERROR(client.Join({.rank = rank_}).status());
      options_.timeout = Until(deadline);
    } else {
      options_.guest = {*rank_, world_size_.value_or(0), source};
    }
    return client;
  }

  CollectiveOptions& options() { return options_; }
  bool IsRoot() const {
    return rank_ == options_.root.value_or(options_.group.empty() ? 0 : options_.group[0]);
  }

 private:
  Parser& Declare(Parser& parser) {
    parser.Integer("--rank", rank_, 0, kRankMax, "This process's rank (default: RANK)");
    parser.Integer("--world-size", world_size_, 1, kRankMax,
                   "How many ranks there are (default: WORLD_SIZE, else the store's)");
    parser.Option("--group", "RANKS", "The ranks that take part, such as 0-3,7 (default: all)",
                  [this](const std::string& value) {
                    MUSTER_ASSIGN_OR_RETURN(const RankSet group, RankSet::Parse(value));
                    options_.group = group.ToVector();
                    return absl::OkStatus();
                  });
    return parser;
  }

  static absl::Status FillFromVariable(std::optional<int>& target, const char* variable, int min) {
    if (const std::optional<std::string> text = Env(variable); text && !target) {
      MUSTER_ASSIGN_OR_RETURN(target, ParseInteger(*text, variable, min, kRankMax));
    }
    return absl::OkStatus();
  }

  std::optional<int> rank_;
  std::optional<int> world_size_;
  CollectiveOptions options_;
  const ClientFlags flags_;
};

// Drops the line ending that a value from a command such as `hostname` has, and refuses any other
// line break. Every rank has the same values, so all come to the same result. `group` is empty if
// every rank took part.
absl::StatusOr<std::vector<std::string>> OneLineEach(const std::vector<std::string>& values,
                                                     const std::vector<int>& group) {
  std::vector<std::string> lines;
  for (absl::string_view value : values) {
    if (absl::ConsumeSuffix(&value, "\n")) absl::ConsumeSuffix(&value, "\r");
    if (HasLineBreak(value)) {
      const int rank = group.empty() ? static_cast<int>(lines.size()) : group[lines.size()];
      return UsageError(absl::StrCat("the values cannot be printed one per line: that of rank ",
                                     rank, " holds a line break"))
          .Hint("pass --json on every rank");
    }
    lines.emplace_back(value);
  }
  return lines;
}

}  // namespace

absl::Status Barrier(Invocation& invocation) {
  Parser parser(
      invocation,
      {"NAME", "Waits until every rank has reached the barrier NAME, and says who has not.",
       "muster barrier data-ready --rank 2 --world-size 4"});
  Participant participant(parser);
  MUSTER_ASSIGN_OR_RETURN(const auto operands, parser.Parse(1, 1));
  MUSTER_ASSIGN_OR_RETURN(Client client, participant.Connect());
  MUSTER_RETURN_IF_ERROR(client.Barrier(operands[0], participant.options()));
  return PrintIfJson(invocation, "released", true);
}

absl::Status Broadcast(Invocation& invocation) {
  Parser parser(
      invocation,
      {"NAME [VALUE]",
       "Waits for every rank, and prints the root's VALUE on all of them. Other ranks' values are\n"
       "ignored, so all can run the same command. A VALUE of `-` is read from standard input.",
       "leader=$(muster broadcast leader \"$(hostname)\" --rank 2 --world-size 4)"});
  Participant participant(parser);
  parser.Integer("--root", participant.options().root, 0, kRankMax,
                 "The rank whose value counts (default: the lowest)");
  MUSTER_ASSIGN_OR_RETURN(const auto operands, parser.Parse(1, 2));
  MUSTER_ASSIGN_OR_RETURN(Client client, participant.Connect());
  std::string own_value;
  if (participant.IsRoot()) {
    if (operands.size() < 2)
      return UsageError("this rank is the broadcast's root, so it needs a VALUE");
    MUSTER_ASSIGN_OR_RETURN(own_value, ReadValue(operands[1]));
  }
  MUSTER_ASSIGN_OR_RETURN(const std::string value,
                          client.Broadcast(operands[0], own_value, participant.options()));
  return PrintValue(invocation, value);
}

absl::Status AllGather(Invocation& invocation) {
  Parser parser(
      invocation,
      {"NAME VALUE",
       "Waits for every rank, and prints all their values in rank order, one per line.\n"
       "A VALUE of `-` is read from standard input. A newline that ends a value is dropped.\n"
       "Values that hold other line breaks need --json, which prints them exactly.",
       "muster allgather hosts \"$(hostname)\" --rank 2 --world-size 4 > hostfile"});
  Participant participant(parser);
  MUSTER_ASSIGN_OR_RETURN(const auto operands, parser.Parse(2, 2));
  MUSTER_ASSIGN_OR_RETURN(const std::string own_value, ReadValue(operands[1]));
  MUSTER_ASSIGN_OR_RETURN(Client client, participant.Connect());
  MUSTER_ASSIGN_OR_RETURN(const auto values,
                          client.AllGather(operands[0], own_value, participant.options()));
  if (invocation.json) return PrintValues(invocation, "values", values);
  MUSTER_ASSIGN_OR_RETURN(const auto lines, OneLineEach(values, participant.options().group));
  return PrintValues(invocation, "values", lines);
}

}  // namespace muster::cli
