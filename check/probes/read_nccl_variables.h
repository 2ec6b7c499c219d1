// Records the environment variables that configure NCCL, so that nodes can be compared. The caller
// owns the inventory. Any thread may call this, provided that no other is changing the environment.
#pragma once

#include "check/common/check.pb.h"

namespace muster::check {

// Adds this process's NCCL_* variables and FI_PROVIDER to `inventory`, and to its node's `traits`,
// which are the settings that the check compares between nodes. Variables that may safely differ
// between nodes, such as NCCL_DEBUG, are left out.
void ReadNcclVariables(Inventory& inventory);

}  // namespace muster::check
