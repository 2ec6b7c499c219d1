// Collects the results of Store::CheckInvariants(), which makes one for each check.
//
// Each part of the core has a CheckInvariants() that tests its own fields with Require(). It also
// reports the bytes that it has reserved and the calls that it holds. Finish() then compares these
// reports across the parts, which no part could do by itself.
//
// A check walks the whole state, so only tests run it. Only the thread that calls the Store may do
// so.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "server/core/common/quota.h"
#include "server/core/common/timers.h"

namespace muster::core {

class Invariants {
 public:
  // A session's serial, and the id of one of its requests.
  using RequestKey = std::pair<uint64_t, uint64_t>;

  // Records `violation`, which says what is wrong, unless `holds`.
  void Require(bool holds, const char* violation) {
    if (!holds) violations_.insert(violation);
  }

  // Reports a quota, whose count must equal the sum of the reservations that are reported.
  void AddQuota(const Quota& quota) { reserved_.try_emplace(&quota); }
  // Reporting the same reservation twice counts it once.
  void AddReservation(const Reservation& reservation);

  // A session reports each request that it has yet to answer.
  void AddUnansweredRequest(RequestKey request) { unanswered_.insert(request); }
  // Whatever holds a waiting call reports it, with the timer that will end the wait.
  void AddWaiter(RequestKey request, const Timer& deadline);

  // Returns an error that lists every violation, or OK.
  absl::Status Finish();

 private:
  std::set<std::string> violations_;
  std::set<const Reservation*> reservations_;
  std::map<const Quota*, uint64_t> reserved_;
  std::set<RequestKey> unanswered_;
  std::set<RequestKey> waiters_;
};

}  // namespace muster::core
