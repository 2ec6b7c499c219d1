// Takes the part of a node's inventory that needs CUDA, NVML or NCCL. Those libraries can hang or
// crash, so only a worker process calls this, on its main thread. The caller owns the inventory.
#pragma once

#include "absl/status/status.h"
#include "check/common/check.pb.h"

namespace muster::check {

// Lists the GPUs in `inventory`. For WorkerTask::INVENTORY it also probes their health, loads NCCL,
// and records the interface that NCCL chooses and NCCL's variables.
//
// Finding no GPU is not an error, since whether that matters depends on what is installed in the
// host. The reason is stored as `inventory`'s fault instead.
absl::Status TakeGpuInventory(const WorkerTask& task, Inventory& inventory);

}  // namespace muster::check
