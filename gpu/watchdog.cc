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

// How often Check() polls the store. The store declares a member lost 2 s after its connection
// closes, so a killed rank is reported within 3 s.
constexpr absl::Duration kStorePollInterval = absl::Milliseconds(400);
// In a large job each rank polls less often, so that all ranks together stay under this rate.
constexpr int kStorePollsPerSecondMax = 2500;
// How long to wait for another rank to report its own failure, which it does at once.
constexpr absl::Duration kFailureReportTime = absl::Seconds(1);
// How long the store may need to notice a death: its 2 s of grace, and a margin.
constexpr absl::Duration kDeathNoticeTime = absl::Milliseconds(2500);
constexpr absl::Duration kAwaitSleep = absl::Microseconds(500);

Error Abandoned(absl::string_view doing, const std::string& cause) {
  return {absl::StatusCode::kAborted, absl::StrCat(doing, " was abandoned: ", cause)};
}

}  // namespace

Watchdog::Watchdog(Client& client, absl::Duration timeout)
    : client_(client),
      timeout_(timeout),
      deadline_(Now() + timeout),
      next_store_poll_(Now() + kStorePollInterval) {}

absl::Duration Watchdog::StorePollInterval() const {
  const int world_size = client_.membership().value_or(Membership()).world_size;
  return std::max(kStorePollInterval, absl::Seconds(world_size) / kStorePollsPerSecondMax);
}

void Watchdog::PostponeStorePoll() { next_store_poll_ = Now() + StorePollInterval(); }

absl::Duration Watchdog::remaining() const { return Until(deadline_); }

absl::Status Watchdog::Check(absl::string_view doing) {
  if (Now() >= deadline_) {
    return Error(
        absl::StatusCode::kDeadlineExceeded,
        absl::StrCat(doing, " did not finish within the ", DescribeDuration(timeout_), " allowed"));
  }
  if (Now() < next_store_poll_) return absl::OkStatus();
  const absl::StatusOr<AttemptState> attempt = client_.WatchAttempt(0, absl::ZeroDuration());
  PostponeStorePoll();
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
    absl::SleepFor(kAwaitSleep);
  }
}

absl::Status Watchdog::AttributeFailure(const absl::Status& failure, absl::string_view doing) {
  const absl::Time seen = Now();
  MUSTER_RETURN_IF_ERROR(Await(doing, [seen] { return Now() >= seen + kFailureReportTime; }));
  next_store_poll_ = Now();
  MUSTER_RETURN_IF_ERROR(Check(doing));
  // From here on, only a death counts as the cause. A rank that reports a failure later than this
  // has waited just as this rank has, so both met the same fault, and each should report it.
  absl::SleepFor(std::min(Until(seen + kDeathNoticeTime), remaining()));
  const absl::StatusOr<AttemptState> attempt = client_.WatchAttempt(0, absl::ZeroDuration());
  if (attempt.ok() && !attempt->lost.empty()) return Abandoned(doing, attempt->lost.front().text);
  // A rank that reaches the deadline closes its connections too, so after the deadline report the
  // timeout.
  return Now() >= deadline_ ? Check(doing) : failure;
}

void EndAttemptIfOwnFailure(Client& client, const absl::Status& failure) {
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
