// Works out who waits for whom: in a collective, while a group is being made, or in send or recv.
//
// The functions are pure, and linear in the reports and the sizes of the groups. Their results
// point into the reports, which must outlive them.
#pragma once

#include <string>
#include <vector>

#include "watch/groups.h"

namespace muster::watch {

// Ranks that are in the same call.
struct Wait {
  enum class Kind { kCollective, kMakingGroup, kTransfer };
  Kind kind;
  std::string group_name;
  // As one of the waiters made it. It is null if only its number is known.
  const Call* call = nullptr;
  uint64_t number = 0;
  Ranks waiters = {};
  // The ranks that are known not to have made their part of the call.
  Ranks missing = {};
  // The ranks that cannot say, because they are stopped, have gone or do not answer.
  Ranks silent = {};
  // The ranks that run, but in which the hook does not.
  Ranks unwatched = {};
};

// `groups` is from CollectGroups(), with a Group for each backend.
std::vector<Wait> FindWaits(const Reports& reports, const std::vector<Group>& groups);

// Returns the waits that lie on a cycle, or between two. Their `missing` is cut down to the ranks
// that do so too.
std::vector<Wait> FindCycles(const std::vector<Wait>& waits, size_t world_size);

}  // namespace muster::watch
