// Recognises nodes that are behind NAT, such as containers on Docker's default network. The caller
// owns every argument. Nothing here keeps state or does I/O, so any thread may call it.
#pragma once

#include <map>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// Adds a finding about those of `nodes` that are behind NAT, and returns them. `dials` has each
// node's failed calls to its DialTargets().
//
// A translated address alone proves nothing: a cloud translates its machines' public addresses, and
// a proxy may stand in front of the store. So there is a finding only if none of the nodes with a
// translated address could be reached from outside.
std::vector<int> FindNodesBehindNat(const std::vector<Inventory>& inventories,
                                    const std::vector<int>& nodes,
                                    const std::map<int, DialFailures>& dials, Report& report);

}  // namespace muster::check
