// Finds the nodes that have fewer GPUs, active RDMA ports or NVLinks than most nodes with their
// model of GPU. NCCL works round such a loss without a word, and the whole job runs slower. Pure.
#pragma once

#include <set>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// Adds a finding on each such node among `present`, and removes it from `fit`. With `allow_uneven`
// it only warns of a GPU that has fewer NVLinks than the others on its NVSwitch.
void CompareEquipment(const std::vector<Inventory>& inventories, const std::set<int>& present,
                      bool allow_uneven, std::set<int>& fit, Report& report);

}  // namespace muster::check
