// Finds the nodes that have fewer GPUs, active RDMA ports or NVLinks than most nodes with the same
// model of GPU. NCCL silently works around such a loss, and the whole job then runs slower.
//
// The caller owns every argument. Nothing here keeps state or does I/O, so any thread may call it.
#pragma once

#include <set>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// Adds a finding about each such node in `present`, and removes it from `eligible`. With
// `allow_uneven` it adds no findings, and only warns about a GPU that has fewer NVLinks than the
// others on its NVSwitch.
void CompareHardware(const std::vector<Inventory>& inventories, const std::set<int>& present,
                     bool allow_uneven, std::set<int>& eligible, Report& report);

}  // namespace muster::check
