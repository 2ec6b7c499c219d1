// Evaluates the nodes' inventories before any test runs. It finds nodes that cannot take part, and
// nodes that differ from the rest. The caller owns every argument. Nothing here keeps state or does
// I/O, so any thread may call it.
#pragma once

#include <set>
#include <vector>

#include "check/common/check.pb.h"
#include "check/common/options.h"

namespace muster::check {

// Starts `report`: sets its nodes and backend, adds findings about nodes that cannot be tested, and
// adds warnings about lesser differences. `inventories` is indexed by node rank. Only the nodes in
// `present` have a full inventory; the others were lost, and have at most their names. Returns the
// nodes that are eligible for testing.
std::set<int> CompareInventories(const std::vector<Inventory>& inventories,
                                 const std::set<int>& present, const Options& options,
                                 Report& report);

}  // namespace muster::check
