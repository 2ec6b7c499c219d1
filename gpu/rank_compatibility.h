// Checks through the store that the ranks of an attempt can form an NCCL communicator. This comes
// before NCCL's init, which has no timeout and explains its failures poorly.
//
// Call it on the thread that uses the watchdog. It keeps none of its arguments.
#pragma once

#include "absl/status/status.h"
#include "gpu/cuda_driver.h"
#include "gpu/nccl_library.h"
#include "gpu/watchdog.h"

namespace muster::gpu {

// Fails on every rank if the ranks' NCCL versions differ, or if two ranks have the same GPU and
// NCCL would refuse that. `gpu` is this rank's. Every member of the attempt must call this.
absl::Status CheckRanksAreCompatible(Watchdog& watchdog, const NcclLibrary& nccl, const Gpu& gpu);

}  // namespace muster::gpu
