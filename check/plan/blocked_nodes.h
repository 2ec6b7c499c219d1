// Reports the nodes that left the check because large packets did not pass between them and the
// store. The caller owns every argument. Nothing here keeps state or does I/O, so any thread may
// call it.
#pragma once

#include <set>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

inline constexpr char kMtuHint[] = "give both hosts, and the switches between them, one MTU";

// Returns whether the node calls the store at one of its own addresses.
bool IsOnStoresHost(const Inventory& inventory);

// Adds a finding about the `blocked` nodes, if there are any. `present` are the nodes that stayed.
// The fault may be at either end or in between, so a node is blamed only if it is the only one, and
// at least two others reach the store over the network.
void ReportBlockedNodes(const std::vector<Inventory>& inventories, const std::set<int>& blocked,
                        const std::set<int>& present, Report& report);

}  // namespace muster::check
