// Gathers what each rank says of its process groups into one record for each group.
//
// The functions are pure. Their results point into the reports, which must outlive them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "watch/report.pb.h"

namespace muster::watch {

// One report for each rank of the job, in rank order.
using Reports = std::vector<RankReport>;
// Ranks in ascending order.
using Ranks = std::vector<uint32_t>;

struct Group {
  struct Member {
    uint32_t rank;
    // Null if the rank has not reported this group.
    const GroupState* state = nullptr;
  };
  // As one of the members reported it.
  const GroupState* example;
  bool is_default;
  std::vector<Member> members;
};

// Returns a Group for each backend of each group. With `merge_backends`, it returns one for each
// group instead.
std::vector<Group> CollectGroups(const Reports& reports, bool merge_backends);

// Returns whether the calls that `report` shows as unfinished are what holds that rank up, or what
// made it fail. That is not so for one that is stopped, or has exited for a
// reason of its own.
bool MayBeWaiting(const RankReport& report);

// Returns the collective in which a member may be waiting although none is marked as pending, or
// null. PyTorch marks a call that has failed as finished, and a stack shows little of backward().
const Call* PresumedCall(const RankReport& report, const GroupState& state);

}  // namespace muster::watch
