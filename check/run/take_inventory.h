// Finds out what hardware and software this node has, and whether it can take part in the check at
// all. The GPUs are examined in a worker process, which these functions own. They keep no state,
// and block the calling thread until that process has ended.
#pragma once

#include "absl/status/statusor.h"
#include "check/common/check.pb.h"
#include "check/common/options.h"

namespace muster::check {

// Returns the number of GPUs that CUDA can use. That is zero on a host without a driver or without
// GPUs. A broken driver is an error.
absl::StatusOr<int> CountUsableGpus();

// Returns this node's inventory, without its names, which IdentifyThisNode() gives. If the node
// cannot take part, the inventory has a `fault`, so that the node can still tell the others why.
absl::StatusOr<Inventory> TakeInventory(const Options& options);

}  // namespace muster::check
