// Holds back the effects of commands until it is safe to perform them. That takes two things:
//
// - The commit on which they depend has been saved.
// - If another store can take over, storage has confirmed that none had when the command was
// applied.
//   Any commit or check of the fence that began after the command confirms that. No clock is
//   involved, so a store that was paused for any length of time cannot answer from stale state.
//
// One command's effects may overtake another's, but those for one link keep their order.
//
// It has no threads, clock or storage. The Engine owns it. It is not thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "server/core/common/commands.h"

namespace muster::runtime {

class HeldEffects {
 public:
  // `saved` is the number of the last commit that was saved.
  explicit HeldEffects(bool is_fenced = false, uint64_t saved = 0)
      : is_fenced_(is_fenced), started_(saved), saved_(saved) {}

  // Takes `effects` and returns true, unless they may be performed at once. `commit` is the number
  // of the commit on which they depend, or zero.
  bool MaybeHold(core::Effects& effects, uint64_t commit, absl::Time now);

  // At most one commit and one check may be under way. When either has succeeded, call the second
  // method of its pair, and perform the effects that it returns.
  void StartCommit();
  std::vector<core::Effects> FinishCommit();
  void StartCheck() { check_covers_ = commands_; }
  std::vector<core::Effects> FinishCheck();

  // Returns whether some effects wait for a confirmation that no later commit is due to bring.
  bool needs_check() const { return needs_check_through_ > confirmed_; }
  bool empty() const { return by_commit_.empty(); }
  // Returns when the oldest effects were taken, or absl::InfiniteFuture() if there are none.
  absl::Time oldest() const;
  // Returns whether so much waits for `link` that its requests should not be read for now.
  bool IsBackedUp(core::LinkId link) const;

 private:
  struct Held {
    // Commands are numbered from 1.
    uint64_t command;
    absl::Time since;
    core::Effects effects;
  };
  struct Backlog {
    // The commit for which the link's latest effect waits.
    uint64_t commit = 0;
    size_t effects = 0;
    size_t bytes = 0;
  };

  std::vector<core::Effects> Release();

  bool is_fenced_;
  uint64_t started_;
  uint64_t saved_;
  uint64_t commands_ = 0;
  // Each of these four is the number of a command, and stands for all up to that one.
  uint64_t commit_covers_ = 0;
  uint64_t check_covers_ = 0;
  uint64_t confirmed_ = 0;
  uint64_t needs_check_through_ = 0;
  std::map<uint64_t, std::deque<Held>> by_commit_;
  absl::flat_hash_map<core::LinkId, Backlog> backlogs_;
};

}  // namespace muster::runtime
