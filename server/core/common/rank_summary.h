// Gathers what is known of ranks, one process at a time, and merges the ranks that are in the same
// state. A diagnosis of ten thousand ranks then takes a few lines, such as "ranks 40-47 never
// connected".
//
// Code that builds a diagnosis makes one and uses it at once. It is not thread-safe.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "base/rank_set.h"
#include "muster/v1/store.pb.h"

namespace muster::core {

// What is known of one process, or of ranks that no process has claimed.
struct RankState {
  // Empty if only the host is known.
  RankSet ranks;
  v1::Presence presence = v1::NOT_SEEN;
  // Null if the process is unknown. It must outlive the RankSummary.
  const v1::Process* process = nullptr;
  // What the process waits for, such as "at barrier `load`", or the empty string.
  std::string waiting = {};
  // When it entered this state, if that is known.
  std::optional<absl::Time> since = std::nullopt;
};

class RankSummary {
 public:
  // Up to `listed_max` processes in the same state are listed one by one, with their pids.
  explicit RankSummary(size_t listed_max = 8) : listed_max_(listed_max) {}

  void Add(RankState rank_state);

  // Calls `visit` with each RankState that was added, in no particular order.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const auto& [state, group] : groups_) {
      for (const RankState& rank_state : group) visit(rank_state);
    }
  }
  // Returns the merged states, ordered by first rank.
  std::vector<v1::MemberState> States() const;
  // Adds the states to `problem`, as data and as notes.
  void AppendTo(v1::Problem& problem, absl::string_view noun = "rank") const;

 private:
  size_t listed_max_;
  std::map<std::pair<v1::Presence, std::string>, std::vector<RankState>> groups_;
};

// Shortens the data of a diagnosis that thousands of callers will each get a copy of. It drops long
// lists of hosts, and merges the states that the notes call "waiting elsewhere". No rank is
// dropped.
void ShortenMissing(v1::Problem& problem);
// Adds to the data of `problem` that `ranks` are alive but wait for something else.
void AddWaitingElsewhere(const RankSet& ranks, v1::Problem& problem);

// Returns text such as "61 of 64 ranks arrived".
std::string DescribeArrivals(uint32_t arrived, uint32_t expected, absl::string_view noun);

}  // namespace muster::core
