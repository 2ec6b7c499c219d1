// Chooses which nodes dial each other in the connectivity test. The nodes form a ring, and each
// dials its 16 nearest neighbours on either side, so in a group of up to 33 nodes all dial each
// other. The functions are pure, so any thread may call them.
#pragma once

#include <cstddef>
#include <set>
#include <vector>

namespace muster::check {

// Returns the nodes that node `me` dials. It is empty if `me` is not among `nodes`, which must be
// in ascending order.
std::set<int> DialTargets(const std::vector<int>& nodes, int me);

// Returns how many pairs dial each other in a group of `node_count` nodes.
size_t CountDialledPairs(size_t node_count);

}  // namespace muster::check
