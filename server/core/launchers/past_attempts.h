// The records of a job's earlier attempts under `muster run`, of which it keeps the latest
// kHistoryAttemptsMax. The job's current attempt is not among them, since its Run describes that.
//
// A job's Launchers owns it. Only the thread that calls the Store may use it.
#pragma once

#include <deque>
#include <string>

#include "server/core/common/context.h"

namespace muster::state {
class PastAttempt;
}

namespace muster::core {

class PastAttempts {
 public:
  PastAttempts(Context& context, Quota& quota, std::string job)
      : context_(context), job_(std::move(job)), reservation_(quota) {}

  void Add(v1::AttemptRecord record);
  // Records must be loaded oldest first.
  void Load(const state::PastAttempt& saved);
  void Clear();

  size_t size() const { return entries_.size(); }
  const v1::AttemptRecord& operator[](size_t i) const { return entries_[i].record; }
  void CheckInvariants(Invariants& invariants) const { invariants.AddReservation(reservation_); }

 private:
  struct Entry {
    v1::AttemptRecord record;
    PersistentRecord saved = {};
  };

  void Add(uint64_t index, v1::AttemptRecord record);

  Context& context_;
  const std::string job_;
  Reservation reservation_;
  // Oldest first.
  std::deque<Entry> entries_;
  uint64_t last_index_ = 0;
};

}  // namespace muster::core
