// The part of a node's inventory that needs CUDA, NVML or NCCL, and so runs in a worker process.
#pragma once

#include "absl/status/status.h"
#include "check/common/check.pb.h"

namespace muster::check {

// Lists the GPUs. For Task::INVENTORY it also probes them, loads NCCL, and asks NCCL for its
// interface and its variables.
//
// Having no GPU is not an error, since that depends on what is installed in the host: the reason
// becomes `inventory`'s fault.
absl::Status LookAtGpus(const Task& task, Inventory& inventory);

}  // namespace muster::check
