#include "server/core/common/invariants.h"
#include "absl/strings/str_join.h"

namespace muster::core {

void Invariants::AddReservation(const Reservation& reservation) {
  if (!reservations_.insert(&reservation).second) return;
  for (const Quota* quota = &reservation.quota(); quota != nullptr; quota = quota->parent()) {
    reserved_[quota] += reservation.bytes();
  }
}

void Invariants::AddWaiter(RequestKey request, const Timer& deadline) {
  Require(deadline.pending(), "a waiter has no timer");
  Require(waiters_.insert(request).second, "one request waits in two places");
}

absl::Status Invariants::Finish() {
  for (const auto& [quota, bytes] : reserved_) {
    Require(quota->bytes() == bytes, "a quota differs from the sum of its reservations");
  }
  for (const RequestKey& request : waiters_) {
    Require(unanswered_.contains(request), "a waiter has no session that expects its answer");
  }
  for (const RequestKey& request : unanswered_) {
    Require(waiters_.contains(request), "a request is neither answered nor waiting");
  }
  if (violations_.empty()) return absl::OkStatus();
  return absl::InternalError(absl::StrJoin(violations_, "; "));
}

}  // namespace muster::core
