// Finds out what this node has, and whether it can take part in the check at all.
#pragma once

#include "absl/status/statusor.h"
#include "check/common/check.pb.h"
#include "check/common/options.h"

namespace muster::check {

// Zero on a host without a driver or GPUs, and an error on one whose driver is broken.
absl::StatusOr<int> CountUsableGpus();

// All but the node's names. A node that cannot take part gets a `fault`, so that it can still tell
// the others why.
absl::StatusOr<Inventory> TakeInventory(const Options& options);

}  // namespace muster::check
