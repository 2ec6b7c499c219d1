// Runs the real core on a simulated machine, whose clock can jump, whose disk can fill, and whose
// power can fail between any two steps. It stands in for the Engine in server/runtime/, with the
// real HeldEffects, and checks the core's invariants after every command. The Simulation owns it,
// and uses it from one thread.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "server/core/store.h"
#include "server/runtime/held_effects.h"

namespace muster::sim {

class SimulatedStore {
 public:
  SimulatedStore(uint64_t seed, std::function<void(const core::Effect&)> perform);

  absl::Time now() const { return now_; }
  const core::Store& store() const { return store_; }
  size_t records() const { return disk_.size(); }

  void Apply(core::Command command);
  // Starts a commit, or finishes the one that is under way.
  void AdvanceCommit();
  // Commits everything.
  void Commit();
  // Advances the clock, with commits and ticks at the right times.
  void Run(absl::Duration time);
  // Advances the clock as if the store's process were stopped.
  void Pause(absl::Duration time);
  // Loses whatever is not committed, and a commit that is under way unless `saves_commit` is set.
  // With `disk_full`, nothing is committed until FreeDisk().
  void Restart(absl::Duration downtime, bool disk_full, bool saves_commit = false);
  void FreeDisk();
  // Checks that a restart now would bring back the job as it is.
  void CompareWithDisk();

 private:
  core::Store Load() const;
  void Write(std::vector<core::Record> records);
  void PerformAll(const core::Effects& effects) const;

  const std::function<void(const core::Effect&)> perform_;
  absl::Time now_ = absl::UnixEpoch();
  core::Options options_;
  std::map<core::RecordId, std::string> disk_;
  bool disk_full_ = false;
  core::Store store_;
  runtime::HeldEffects held_;
  std::optional<std::vector<core::Record>> under_way_;
  // No member may be counted as lost before this time, because the store itself was away.
  absl::Time no_losses_until_ = absl::InfinitePast();
};

}  // namespace muster::sim
