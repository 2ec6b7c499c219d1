// Checks that NCCL chose the right network on each node. NCCL takes the first network that works,
// so a missing library or device silently leaves it on TCP.
//
// The caller owns every argument. Nothing here keeps state or does I/O, so any thread may call it.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "check/common/check.pb.h"
#include "check/common/options.h"

namespace muster::check {

// Adds findings about the nodes on which NCCL fell back to TCP, chose another network than on other
// nodes, lacks GPUDirect RDMA that others have, or found fewer adapters. It removes those nodes
// from `eligible`. `transports` is keyed by node rank, and comes from the single-node tests.
void EvaluateNcclNetworks(const std::vector<Inventory>& inventories,
                          const std::map<int, Transport>& transports, const Options& options,
                          std::set<int>& eligible, Report& report);

// Records in `node` the network that one of its tests used, and whether GPUDirect RDMA was on. Call
// it for each test, in order.
void RecordNetwork(const Transport& transport, Node& node);

}  // namespace muster::check
