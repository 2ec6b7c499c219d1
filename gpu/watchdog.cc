#include "gpu/watchdog.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/this_host.h"
#include "base/time.h"
#include "gpu/software_fault.h"

namespace muster::gpu {
namespace {

// With the store's 2 s of grace, this names a killed peer within 3 s.
constexpr absl::Duration kQuestionInterval = absl::Milliseconds(400);
// A large world asks less often, so that all its ranks together stay under this rate.
constexpr int kQuestionsPerSecondMax = 2500;
// A peer that fails says so at once.
constexpr absl::Duration kPeerReportTime = absl::Seconds(1);
// The store's grace, and a little more.
constexpr absl::Duration kDeathNoticeTime = absl::Milliseconds(2500);
constexpr absl::Duration kNap = absl::Microseconds(500);

Error Abandoned(absl::string_view doing, const std::string& cause) {
  return {absl::StatusCode::kAborted, absl::StrCat(doing, " was abandoned: ", cause)};
}

}  // namespace

Watchdog::Watchdog(Client& client, absl::Duration timeout)
    : client_(client),
      timeout_(timeout),
      deadline_(Now() + timeout),
      next_question_(Now() + kQuestionInterval) {}

absl::Duration Watchdog::QuestionInterval() const {
  const int world_size = client_.membership().value_or(Membership()).world_size;
  return std::max(kQuestionInterval, absl::Seconds(world_size) / kQuestionsPerSecondMax);
}

void Watchdog::PostponeQuestion() { next_question_ = Now() + QuestionInterval(); }

absl::Duration Watchdog::remaining() const { return Until(deadline_); }

absl::Status Watchdog::Check(absl::string_view doing) {
  if (Now() >= deadline_) {
    return Error(
        absl::StatusCode::kDeadlineExceeded,
        absl::StrCat(doing, " did not finish within the ", DescribeDuration(timeout_), " allowed"));
  }
  if (Now() < next_question_) return absl::OkStatus();
  const absl::StatusOr<AttemptState> attempt = client_.WatchAttempt(0, absl::ZeroDuration());
  PostponeQuestion();
  // Losing the store is no reason to stop work that does not need it.
  if (!attempt.ok() || (!attempt->ending && attempt->lost.empty())) return absl::OkStatus();
  return Abandoned(doing, attempt->ending ? attempt->ending->cause : attempt->lost.front().text);
}

absl::Status Watchdog::Await(absl::string_view doing,
                             const std::function<absl::StatusOr<bool>()>& done) {
  while (true) {
    MUSTER_ASSIGN_OR_RETURN(const bool finished, done());
    if (finished) return absl::OkStatus();
    MUSTER_RETURN_IF_ERROR(Check(doing));
    absl::SleepFor(kNap);
  }
}

absl::Status Watchdog::Attribute(const absl::Status& failure, absl::string_view doing) {
  const absl::Time seen = Now();
  MUSTER_RETURN_IF_ERROR(Await(doing, [seen] { return Now() >= seen + kPeerReportTime; }));
  next_question_ = Now();
  MUSTER_RETURN_IF_ERROR(Check(doing));
  // From here on only a death counts. A peer that reports later has waited as this rank does, so
  // the two met the same fault, and each should say so.
  absl::SleepFor(std::min(Until(seen + kDeathNoticeTime), remaining()));
  const absl::StatusOr<AttemptState> attempt = client_.WatchAttempt(0, absl::ZeroDuration());
  if (attempt.ok() && !attempt->lost.empty()) return Abandoned(doing, attempt->lost.front().text);
  // A peer that has run out of time closes its connections too.
  return Now() >= deadline_ ? Check(doing) : failure;
}

void TellPeers(Client& client, const absl::Status& failure) {
  const std::optional<Membership> me = client.membership();
  if (!me || !(absl::IsInternal(failure) || absl::IsNotFound(failure) || IsSoftwareFault(failure)))
    return;
  const Error error(failure);
  client
      .EndAttempt(
          {.cause = absl::StrCat("rank ", me->rank, " (", HostName(), "): ", error.headline()),
           .details = error.notes()},
          absl::Seconds(1))
      .IgnoreError();
}

}  // namespace muster::gpu
