// `muster history`, which prints a job's attempts and how each ended.
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/time.h"
#include "cli/commands/commands.h"
#include "cli/flags/client_flags.h"
#include "cli/print_result.h"
#include "proto/attempt_result.h"
#include "proto/messages.h"

namespace muster::cli {
namespace {

std::string RenderRecord(const v1::AttemptRecord& attempt) {
  std::string text =
      absl::StrCat("attempt ", attempt.number(), ": ", Describe(attempt.result()),
                   attempt.result() == v1::AttemptRecord::RUNNING ? " for " : " after ",
                   DescribeDuration(FromProto(attempt.duration())), "\n  started ",
                   absl::FormatTime("%F %T UTC", FromProto(attempt.started()), absl::UTCTimeZone()),
                   " with ", Count(attempt.world_size(), "rank"),
                   attempt.hosts().empty() ? "" : " on ", Printable(attempt.hosts()), "\n");
  if (attempt.has_culprit())
    absl::StrAppend(&text, "  culprit: ", Describe(attempt.culprit()), "\n");
  if (!attempt.cause().empty() && attempt.result() != v1::AttemptRecord::SUCCEEDED)
    absl::StrAppend(&text, "  cause: ", Printable(attempt.cause()), "\n");
  for (const std::string& detail : attempt.details())
    absl::StrAppend(&text, "    ", Printable(detail), "\n");
  for (const std::string& note : attempt.notes())
    absl::StrAppend(&text, "  note: ", Printable(note), "\n");
  return text;
}

std::string RenderHistory(const v1::JobHistory& history) {
  const std::string job = "job " + Quoted(history.job());
  if (history.attempts().empty()) return job + " has had no attempt yet\n";
  std::string text;
  const v1::AttemptRecord* previous = nullptr;
  for (const v1::AttemptRecord& attempt : history.attempts()) {
    if (previous == nullptr || previous->run_id() != attempt.run_id()) {
      absl::StrAppend(&text, previous == nullptr ? "" : "\n", "run ", Printable(attempt.run_id()),
                      " of ", job, "\n");
      if (attempt.run_id() == history.run_id() &&
          FromProto(attempt.started()) != FromProto(history.started()))
        absl::StrAppend(&text, "its attempts before attempt ", attempt.number(),
                        " are not listed\n");
    }
    text += RenderRecord(attempt);
    previous = &attempt;
  }
  if (history.run_id().empty()) return text;
  absl::StrAppend(&text, "\n", DescribeRun(history), "\n");
  for (const v1::Exclusion& exclusion : history.exclusions())
    absl::StrAppend(&text, Describe(exclusion), "\n");
  return text;
}

}  // namespace

absl::Status History(Invocation& invocation) {
  Parser parser(
      invocation,
      {"",
       "Shows each attempt of a job of `muster run`: when it ran, on which hosts, how it\n"
       "ended, and who was at fault.",
       "muster history --job llama\nmuster history --job llama --last 3 --json"});
  const ClientFlags flags(parser, "the store", kInspectionTimeout);
  std::optional<int> last;
  parser.Integer("--last", last, 1, INT32_MAX, "Only this many of the latest attempts");
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  v1::Request request;
  request.mutable_history()->set_last(static_cast<uint32_t>(last.value_or(0)));
  MUSTER_ASSIGN_OR_RETURN(const auto session, flags.OpenSession());
  MUSTER_ASSIGN_OR_RETURN(const v1::Reply reply, session->Call(request));
  return Print(invocation.json ? ToJson(reply.history()) + "\n" : RenderHistory(reply.history()));
}

}  // namespace muster::cli
