#include "server/core/launchers/command_waits.h"

#include "proto/problem.h"

namespace muster::core {
namespace {

// Each is looked at whenever the run changes.
constexpr size_t kWaitersMax = 64;
constexpr absl::Duration kPollPause = absl::Seconds(1);

}  // namespace

bool CommandWaits::CheckRoom(const Call& call) const {
  if (waiters_.size() < kWaitersMax) return true;
  call.Fail(MakeProblem(v1::Problem::LIMIT, "too many commands are waiting for this job"));
  return false;
}

void CommandWaits::Add(const Call& call, absl::Duration timeout, Wait wait) {
  if (std::optional<v1::Reply> reply = wait.result()) return call.Answer(*std::move(reply));
  const uint64_t serial = ++last_serial_;
  Waiter& waiter = waiters_.emplace(serial, Waiter{call, std::move(wait)}).first->second;
  waiter.deadline = context_.timers.At(call.started() + timeout, [this, serial] {
    const auto expired = waiters_.extract(serial);
    expired.mapped().call.Fail(expired.mapped().wait.describe());
  });
  call.StartWaiting({nullptr, [this, serial] { waiters_.erase(serial); }});
  poll_timer_ = context_.After(kPollPause, [this] { Poll(); });
}

void CommandWaits::Poll() {
  for (auto next = waiters_.begin(); next != waiters_.end();) {
    const auto waiter = next++;
    if (std::optional<v1::Reply> reply = waiter->second.wait.result())
      waiters_.extract(waiter).mapped().call.Answer(*std::move(reply));
  }
  poll_timer_ = waiters_.empty() ? Timer() : context_.After(kPollPause, [this] { Poll(); });
}

void CommandWaits::CheckInvariants(Invariants& invariants) const {
  for (const auto& [serial, waiter] : waiters_)
    invariants.AddWaiter(waiter.call.key(), waiter.deadline);
}

}  // namespace muster::core
