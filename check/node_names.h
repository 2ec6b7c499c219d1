// Gives each node a name of its own, and matches the nodes that came with the hosts expected.
#pragma once

#include <string>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// An inventory with this node's names alone, and the entries of `hosts` that mean it, by name or by
// address. It asks the name server only if no name matches.
Inventory Identify(const std::vector<std::string>& hosts);

// Sets the names of the report's nodes: the scheduler's, else the host's. Nodes that would share
// one are named by address, with a warning. Pure.
void NameNodesDistinctly(const std::vector<Inventory>& inventories, Report& report);

// Adds a finding if fewer than `needed` nodes came, or if `hosts_required` and one of `hosts` did
// not. Pure.
void FindAbsentHosts(const std::vector<Inventory>& inventories,
                     const std::vector<std::string>& hosts, bool hosts_required, int needed,
                     Report& report);

}  // namespace muster::check
