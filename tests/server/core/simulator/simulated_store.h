// The real core on a simulated machine: a clock that can jump, a disk that can fill, and power that
// can fail between any two steps. It stands in for server/net/engine.cc.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "server/core/store.h"

namespace muster::sim {

class Machine {
 public:
  Machine(uint64_t seed, std::function<void(const core::Effect&)> perform);

  absl::Time now() const { return now_; }
  const core::Store& store() const { return store_; }
  size_t records() const { return disk_.size(); }

  void Apply(core::Command command);
  void Commit();
  // Commits and ticks on time.
  void Run(absl::Duration time);
  // Time passes, and the store gets no tick.
  void Pause(absl::Duration time);
  // Loses whatever is not committed. With `disk_full`, nothing is committed until FreeDisk().
  void Restart(absl::Duration downtime, bool disk_full);
  void FreeDisk();
  // Checks that a restart now would bring back the job as it is.
  void CompareWithDisk();

 private:
  core::Store Load() const;

  const std::function<void(const core::Effect&)> perform_;
  absl::Time now_ = absl::UnixEpoch();
  core::Options options_;
  std::map<core::RecordId, std::string> disk_;
  bool disk_full_ = false;
  core::Store store_;
  core::Effects held_;
  // Before then, a loss could be the store's own fault.
  absl::Time blameless_until_ = absl::InfinitePast();
};

}  // namespace muster::sim
