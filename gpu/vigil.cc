#include "gpu/vigil.h"

#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/this_host.h"
#include "base/time.h"

namespace muster::gpu {
namespace {

// With the store's 2 s of grace, this names a killed peer within 3 s.
constexpr absl::Duration kQuestionInterval = absl::Milliseconds(400);
// Short waits are being timed, so they spin. Past this, a nap adds under 1%.
constexpr absl::Duration kSpinTime = absl::Milliseconds(50);
constexpr absl::Duration kNap = absl::Microseconds(200);

}  // namespace

Vigil::Vigil(Client& client, absl::Duration timeout)
    : client_(client),
      timeout_(timeout),
      deadline_(Now() + timeout),
      next_question_(Now() + kQuestionInterval) {}

absl::Duration Vigil::remaining() const { return Until(deadline_); }

absl::Status Vigil::Check(absl::string_view doing) {
  if (Now() >= deadline_) {
    return Error(
        absl::StatusCode::kDeadlineExceeded,
        absl::StrCat(doing, " did not finish within the ", DescribeDuration(timeout_), " allowed"));
  }
  if (Now() < next_question_) return absl::OkStatus();
  const absl::StatusOr<AttemptState> attempt = client_.WatchAttempt(0, absl::ZeroDuration());
  next_question_ = Now() + kQuestionInterval;
  // Losing the store is no reason to stop work that does not need it.
  if (!attempt.ok() || (!attempt->ending && attempt->lost.empty())) return absl::OkStatus();
  return Error(absl::StatusCode::kAborted,
               absl::StrCat(doing, " was abandoned: ",
                            attempt->ending ? attempt->ending->cause : attempt->lost.front().text));
}

absl::Status Vigil::Await(absl::string_view doing,
                          const std::function<absl::StatusOr<bool>()>& done) {
  const absl::Time stop_spinning = Now() + kSpinTime;
  while (true) {
    MUSTER_ASSIGN_OR_RETURN(const bool finished, done());
    if (finished) return absl::OkStatus();
    MUSTER_RETURN_IF_ERROR(Check(doing));
    if (Now() < stop_spinning) {
      std::this_thread::yield();
    } else {
      absl::SleepFor(kNap);
    }
  }
}

void TellPeers(Client& client, const absl::Status& failure) {
  const std::optional<Membership> me = client.membership();
  if (!me || !(absl::IsInternal(failure) || absl::IsNotFound(failure))) return;
  const Error error(failure);
  client
      .EndAttempt(
          {.cause = absl::StrCat("rank ", me->rank, " (", HostName(), "): ", error.headline()),
           .details = error.notes()},
          absl::Seconds(1))
      .IgnoreError();
}

}  // namespace muster::gpu
