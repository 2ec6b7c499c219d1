// The part of Launchers that serves `muster history` and `muster logs`.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "proto/attempt_result.h"
#include "proto/messages.h"
#include "proto/problem.h"
#include "server/core/launchers/launchers.h"

namespace muster::core {
namespace {

// Returns the result of a run that none of its launchers carries on.
v1::AttemptRecord::Result ResultOfRun(const Run& run, bool may_be_reconnecting) {
  if (!run.over() && (!run.ending() || !run.nodes().running().empty() || may_be_reconnecting))
    return v1::AttemptRecord::UNKNOWN;
  v1::Ending ending = run.ending()->ending();
  // The run would have gone on, had its launchers not been told to stop.
  if (!run.over() && run.left_for() != v1::Ending::TRIGGER_UNSPECIFIED)
    ending.set_trigger(run.left_for());
  const v1::AttemptRecord::Result result = ResultOf(ending);
  const bool meant_to_go_on = result == v1::AttemptRecord::RESIZED ||
                              result == v1::AttemptRecord::RESTARTED ||
                              result == v1::AttemptRecord::LOST_NODE;
  return meant_to_go_on ? v1::AttemptRecord::FAILED : result;
}

}  // namespace

bool Launchers::RunGoesOn() const {
  return run_ != nullptr && !run_->over() &&
         (!run_->nodes().in_contact().empty() ||
          (run_->ending() && run_->nodes().running().empty() && CountJoinersOfRun() > 0));
}

v1::JobHistory Launchers::History(size_t last) const {
  v1::JobHistory history;
  history.set_job(job_);
  const size_t past = past_attempts_.size();
  const size_t wanted = (last == 0 ? kHistoryAttemptsMax : last) - (run_ == nullptr ? 0 : 1);
  for (size_t i = past - std::min(past, wanted); i < past; ++i)
    *history.add_attempts() = past_attempts_[i];
  if (run_ == nullptr) return history;

  const v1::AttemptInfo& attempt = run_->attempt();
  const v1::AttemptRecord& latest = *history.add_attempts() = run_->Describe();
  history.set_run_id(attempt.run_id());
  history.set_restart_count(attempt.restart_count());
  history.set_result(RunGoesOn() ? v1::AttemptRecord::RUNNING
                                 : ResultOfRun(*run_, context_.now < context_.grace_until));
  const absl::Duration in_attempts =
      FromProto(attempt.time_in_earlier_attempts()) + FromProto(latest.duration());
  // An earlier store's clock may have differed from this one's.
  const absl::Duration duration =
      std::max(in_attempts, (RunGoesOn() ? context_.now : run_->LastActive()) -
                                FromProto(attempt.run_started()));
  *history.mutable_started() = attempt.run_started();
  *history.mutable_duration() = ToProto(duration);
  *history.mutable_time_in_attempts() = ToProto(in_attempts);
  history.set_share_in_attempts(
      duration > absl::ZeroDuration() ? absl::FDivDuration(in_attempts, duration) : 1);
  for (const auto& [host, exclusion] : run_->history().exclusions)
    (*history.add_exclusions() = exclusion).clear_store_id();
  return history;
}

void Launchers::AskForLogs(const Call& call, v1::LogsRequest request, absl::Duration timeout) {
  const v1::AttemptRecord* record = nullptr;
  v1::AttemptRecord latest;
  if (run_ != nullptr) {
    latest.set_run_id(run_->attempt().run_id());
    latest.set_number(run_->attempt().number());
    latest.set_world_size(run_->attempt().world_size());
    if (request.attempt() == 0) request.set_attempt(latest.number());
    if (request.attempt() == latest.number()) record = &latest;
  }
  uint64_t first = run_ == nullptr ? UINT64_MAX : latest.number();
  uint64_t last = latest.number();
  for (size_t i = past_attempts_.size(); i-- > 0;) {
    const v1::AttemptRecord& past = past_attempts_[i];
    first = std::min(first, past.number());
    last = std::max(last, past.number());
    if (record == nullptr && (past.number() == request.attempt() || request.attempt() == 0))
      record = &past;
  }
  if (last == 0) {
    return call.Fail(MakeProblem(v1::Problem::PEER_FAILED,
                                 absl::StrCat("job ", Quoted(job_), " has had no attempt yet")));
  }
  if (record == nullptr) {
    return call.Fail(UsageError(absl::StrCat("the store knows of no attempt ", request.attempt(),
                                             " of job ", Quoted(job_)))
                         .Note(first == last
                                   ? absl::StrCat("it knows of attempt ", first)
                                   : absl::StrCat("it knows of attempts ", first, "-", last)));
  }
  const std::string name = absl::StrCat("attempt ", record->number(), " of job ", Quoted(job_));
  if (request.rank() >= record->world_size()) {
    return call.Fail(UsageError(absl::StrCat(name, " has no rank ", request.rank()))
                         .Note("it has " + RankSet::Span(0, record->world_size()).Describe()));
  }
  if (logs_.Ask(call, record->run_id(), request, timeout)) return;
  call.Fail(
      MakeProblem(v1::Problem::PEER_FAILED,
                  absl::StrCat("no launcher has the output of rank ", request.rank(), " in ", name),
                  {absl::StrCat("a launcher keeps the output of its last ", kKeptOutputAttemptsMax,
                                " attempts until it exits, and must be in contact with the store")},
                  "`muster history` has each culprit's last lines; to keep all output, use "
                  "--log-dir and --tee 3"));
}

void Launchers::AnswerLogs(const Call& call, v1::LogsAnswer answer) {
  logs_.Answer(*call.session(), std::move(answer));
  call.Succeed();
}

}  // namespace muster::core
