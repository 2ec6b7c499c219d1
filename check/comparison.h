// What the nodes' inventories show before any test has run. Pure.
#pragma once

#include <set>
#include <vector>

#include "check/common/check.pb.h"
#include "check/common/options.h"

namespace muster::check {

// Starts the report: its nodes, its backend, the findings on nodes that are unfit, and warnings of
// the odd ones out. Only `present` nodes have more in their inventory than a host name. Returns the
// nodes that can be tested.
std::set<int> CompareInventories(const std::vector<Inventory>& inventories,
                                 const std::set<int>& present, const Options& options,
                                 Report& report);

}  // namespace muster::check
