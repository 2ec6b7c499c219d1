// Finds mistakes in how a training script starts: ranks that are taken twice, a world that nobody
// will fill, an address at which no store listens, and a wrong local rank. docs/frameworks.md lists
// them.
//
// A mistake is described as an Ending. If that is `last`, the job cannot work, and a restart would
// not help. Otherwise the script may be right after all, and it is only a warning.
//
// JobWatch owns one for each attempt. It reads no clock, and is not thread-safe.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>

#include "watch/groups.h"

namespace muster::watch {

class ScriptMistakeFinder {
 public:
  explicit ScriptMistakeFinder(uint32_t worker_count) : worker_count_(worker_count) {}

  // Takes a report that has a StartUp, and returns the mistake that it shows. Only the first
  // warning is returned.
  std::optional<v1::Ending> Add(uint32_t node_rank, const RankReport& report);

  // Returns whether every worker has asked for one world, which is larger than their number and
  // has ranks that no process has taken.
  bool IsWorldUnfilled() const;
  // Says what is wrong with such a world, unless the workers may be about to fill it.
  std::optional<v1::Ending> JudgeUnfilledWorld(const Reports& reports);
  // Says how the calls of init_process_group disagree or ask for too many ranks, if they do and the
  // ranks have got no further than their first collective.
  std::optional<v1::Diagnosis> DiagnoseUnmetWorlds(const Reports& reports) const;

 private:
  // A store, the node to which it belongs unless it is the launcher's, a world's size and a rank.
  using Place = std::tuple<std::string, uint32_t, uint32_t, uint32_t>;

  std::optional<v1::Ending> AddCall(uint32_t node_rank, const RankReport& report);
  std::optional<v1::Ending> AddChildsWorldOfOne(const RankReport& report);
  std::optional<v1::Ending> WarnOnce(v1::Ending warning);

  const uint32_t worker_count_;
  // The first process that took each place.
  std::map<Place, RankReport> holders_;
  // The workers that have called init_process_group at the launcher's store.
  std::set<uint32_t> callers_;
  // The first of those calls, and how many ranks of its world have been taken.
  std::optional<StartUp> first_call_;
  uint32_t ranks_taken_ = 0;
  // For each worker, the first child that has made a world of 1 at the launcher's store.
  std::map<uint32_t, RankReport> lone_children_;
  bool sizes_differ_ = false;
  // Ranks that the launchers did not start have filled a world.
  bool has_met_ = false;
  bool any_child_called_ = false;
  bool has_warned_ = false;
  // It is empty unless the script has a wrong local rank.
  std::string local_rank_hint_;
};

}  // namespace muster::watch
