// Remembers the ranks whose latest collective has timed out. Such a rank no longer waits anywhere,
// so without this, a rank that gave another name would look as if it had never come.
//
// ManyRounds owns it. Only the thread that calls the Store may use it.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "base/rank_set.h"

namespace muster::core {

class RecentTimeouts {
 public:
  // `ranks` are those of one caller, and `title` is that of its round.
  void Add(const RankSet& ranks, std::shared_ptr<const std::string> title, absl::Time now);
  // Call this when a caller enters a round.
  void Remove(const RankSet& ranks, absl::Time now);
  void Clear() { by_first_rank_.clear(); }
  // Returns a note on those of `ranks` that have timed out lately in a round whose title is not
  // `except`, or the empty string if there are none.
  std::string Describe(const RankSet& ranks, absl::string_view except, absl::Time now) const;

 private:
  struct Timeout {
    RankSet ranks;
    std::shared_ptr<const std::string> title;
    absl::Time time;
  };

  std::map<uint32_t, Timeout> by_first_rank_;
  absl::Time latest_ = absl::InfinitePast();
};

}  // namespace muster::core
