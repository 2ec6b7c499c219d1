// Judges the network that NCCL chose on each node. NCCL takes the first one that works, so a
// missing library or device leaves it on TCP without a word. Pure.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "check/common/check.pb.h"
#include "check/common/options.h"

namespace muster::check {

// `transports` is by node, from the tests of each node alone. It adds findings on the nodes whose
// choice is wrong, and removes them from `fit`.
void JudgeNetworkChoices(const std::vector<Inventory>& inventories,
                         const std::map<int, Transport>& transports, const Options& options,
                         std::set<int>& fit, Report& report);

// Shows the network of one of `node`'s tests in the report. Call it for each test, in order.
void RecordNetwork(const Transport& transport, Node& node);

}  // namespace muster::check
