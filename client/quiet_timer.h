// Decides when a client looks for the successor of a store on etcd that has gone quiet.
//
// If the active store's host has gone, nothing ends the connection for a long time. So the client
// first asks the store to speak, and searches the others once it has been quiet for a whole lease.
// Only finding a successor ends the connection, so a store that is merely slow keeps its clients.
//
// It has no clock. A Session's thread owns it.
#pragma once

#include <utility>

#include "absl/time/time.h"

namespace muster {

class QuietTimer {
 public:
  enum class Step { kAskStore, kSearch };

  // With an infinite `lease`, nothing is ever due.
  QuietTimer(absl::Duration lease, absl::Time now) : lease_(lease) { OnMessage(now); }

  absl::Time due() const { return due_; }
  void OnMessage(absl::Time now) {
    due_ = now + lease_ * kShareBeforeAsking;
    step_ = Step::kAskStore;
  }
  Step step() const { return step_; }
  void FinishStep(absl::Time now) {
    const bool has_searched = std::exchange(step_, Step::kSearch) == Step::kSearch;
    due_ = now + (has_searched ? kPauseBetweenSearches : lease_ * (1 - kShareBeforeAsking));
  }

 private:
  // At the default lease, a launcher hears from the store more often than this, and never has to
  // ask.
  static constexpr double kShareBeforeAsking = 0.7;
  static constexpr absl::Duration kPauseBetweenSearches = absl::Milliseconds(250);

  const absl::Duration lease_;
  absl::Time due_;
  Step step_ = Step::kAskStore;
};

}  // namespace muster
