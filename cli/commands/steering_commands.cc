// `muster stop`, `muster restart` and `muster exclude`. The store answers each once the job's
// launchers have carried it out.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "base/time.h"
#include "cli/commands/commands.h"
#include "cli/flags/client_flags.h"
#include "cli/print_result.h"
#include "discovery/store_locator.h"
#include "proto/attempt_result.h"
#include "proto/messages.h"

namespace muster::cli {
namespace {

// Returns the job's latest attempt. A store that is not there is thereby reported in seconds, and
// not after the time that the workers may take.
absl::StatusOr<v1::JobHistory> LookUpJob(Session& session, const ClientFlags& flags) {
  v1::Request request;
  request.mutable_history()->set_last(1);
  MUSTER_ASSIGN_OR_RETURN(const v1::Reply reply,
                          session.Call(request, std::min(flags.timeout, kInspectionTimeout)));
  return reply.history();
}

absl::StatusOr<v1::Reply> Steer(Session& session, const v1::Request& request) {
  absl::StatusOr<v1::Reply> reply = session.Call(request);
  if (!discovery::StoreWentAway(reply.status())) return reply;
  return Error(reply.status())
      .During("cannot tell whether the command was carried out")
      .Hint("see `muster history`, or the launchers' output");
}

uint64_t LatestAttempt(const v1::JobHistory& history) {
  return history.attempts().empty() ? 0 : history.attempts().rbegin()->number();
}

absl::Status Report(const Invocation& invocation, const v1::JobHistory& history,
                    const std::string& text) {
  return Print((invocation.json ? ToJson(history) : text) + "\n");
}

std::string DescribeNewAttempt(const v1::JobHistory& history) {
  const v1::AttemptRecord& attempt = *history.attempts().rbegin();
  return absl::StrCat("attempt ", attempt.number(), " of job ", Quoted(history.job()),
                      " has started with ", Count(attempt.world_size(), "rank"), " on ",
                      Printable(attempt.hosts()));
}

std::string DescribeStop(const v1::Reply& reply) {
  const v1::JobHistory& history = reply.history();
  const std::string job = "job " + Quoted(history.job());
  if (reply.written() && history.result() == v1::AttemptRecord::SUCCEEDED)
    return job + " succeeded before it could be stopped";
  if (reply.written())
    return absl::StrCat("stopped ", job, " in attempt ", LatestAttempt(history),
                        "; its workers are gone");
  if (reply.number() > 0) {
    return absl::StrCat("stopped ", Count(static_cast<uint64_t>(reply.number()), "launcher"),
                        " of ", job, " that had yet to start any worker");
  }
  return absl::StrCat(job, " had already ended",
                      history.run_id().empty() ? "" : ": " + DescribeRun(history));
}

std::string ListExclusions(const v1::JobHistory& history) {
  std::vector<std::string> lines;
  for (const v1::Exclusion& exclusion : history.exclusions()) {
    lines.push_back(absl::StrCat(
        Describe(exclusion), ", at ",
        absl::FormatTime("%F %T UTC", FromProto(exclusion.since()), absl::UTCTimeZone())));
  }
  return lines.empty() ? absl::StrCat("job ", Quoted(history.job()), " excludes no host")
                       : absl::StrJoin(lines, "\n");
}

}  // namespace

absl::Status Stop(Invocation& invocation) {
  Parser parser(
      invocation,
      {"",
       "Stops a job of `muster run` on all its nodes. The workers get SIGTERM, and their\n"
       "launchers' --shutdown-timeout to save. The launchers then exit 1.",
       "muster stop --job llama"});
  const ClientFlags flags(parser, "the workers to stop");
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  MUSTER_ASSIGN_OR_RETURN(const auto session, flags.OpenSession());
  // A job that is in its first check has no history yet.
  if (const absl::Status found = LookUpJob(*session, flags).status();
      !absl::IsInvalidArgument(found))
    MUSTER_RETURN_IF_ERROR(found);
  v1::Request request;
  request.mutable_stop();
  MUSTER_ASSIGN_OR_RETURN(const v1::Reply reply, Steer(*session, request));
  return Report(invocation, reply.history(), DescribeStop(reply));
}

absl::Status Restart(Invocation& invocation) {
  Parser parser(
      invocation,
      {"",
       "Stops the workers of a job of `muster run` as `muster stop` does, and starts them\n"
       "again. That does not count against --max-restarts.",
       "muster restart --job llama"});
  const ClientFlags flags(parser, "the new workers to start");
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  MUSTER_ASSIGN_OR_RETURN(const auto session, flags.OpenSession());
  MUSTER_ASSIGN_OR_RETURN(const v1::JobHistory before, LookUpJob(*session, flags));
  v1::Request request;
  request.mutable_restart()->set_attempt(LatestAttempt(before));
  MUSTER_ASSIGN_OR_RETURN(const v1::Reply reply, Steer(*session, request));
  return Report(invocation, reply.history(), DescribeNewAttempt(reply.history()));
}

absl::Status Exclude(Invocation& invocation) {
  Parser parser(
      invocation,
      {"[HOST...]",
       "Leaves hosts out of the rest of a run of `muster run`, which restarts if any of them\n"
       "is training. Without a host, it lists those that are left out.",
       "muster exclude --job llama gpu-03 'gpu-[07-08]'\n"
       "muster exclude --job llama gpu-03 --undo\nmuster exclude --job llama"});
  const ClientFlags flags(parser, "the job to restart");
  bool undo = false;
  parser.Switch("--undo", undo, "Let the hosts take part again");
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> lists,
                          parser.Parse(0, Parser::kUnlimited));
  if (undo && lists.empty()) return UsageError("--undo needs a host");
  v1::Request request;
  v1::ExcludeRequest& exclude = *request.mutable_exclude();
  exclude.set_undo(undo);
  for (const std::string& list : lists) {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> hosts, ExpandHosts(list));
    if (hosts.empty()) return UsageError("a host's name is empty");
    exclude.mutable_hosts()->Add(hosts.begin(), hosts.end());
  }
  MUSTER_ASSIGN_OR_RETURN(const auto session, flags.OpenSession());
  MUSTER_ASSIGN_OR_RETURN(const v1::JobHistory before, LookUpJob(*session, flags));
  if (lists.empty()) return Report(invocation, before, ListExclusions(before));

  MUSTER_ASSIGN_OR_RETURN(const v1::Reply reply, Steer(*session, request));
  const v1::JobHistory& after = reply.history();
  std::string text =
      absl::StrCat(undo ? "took back " : "excluded ",
                   Printable(FoldHosts({exclude.hosts().begin(), exclude.hosts().end()})));
  if (LatestAttempt(after) != LatestAttempt(before))
    absl::StrAppend(&text, "; ", DescribeNewAttempt(after));
  return Report(invocation, after, text);
}

}  // namespace muster::cli
