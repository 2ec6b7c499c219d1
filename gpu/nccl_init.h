// Creates an NCCL communicator from the ids that ExchangeNcclIds() returned, within the watchdog's
// deadline.
//
// Call these on the thread that uses the watchdog, with this rank's GPU current. The caller owns
// the communicator. After a failure, a half-made communicator is left as it is, because aborting
// one can hang. NCCL may then be stuck for good, so exit the process.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "gpu/cuda_driver.h"
#include "gpu/nccl_library.h"
#include "gpu/watchdog.h"

namespace muster::gpu {

// Returns a non-blocking communicator, on which any NCCL call may return ncclInProgress.
absl::StatusOr<ncclComm*> InitNonBlocking(Watchdog& watchdog, const NcclLibrary& nccl,
                                          const std::vector<NcclId>& ids);

// Returns an ordinary, blocking communicator. NCCL's init runs on another thread, which is
// abandoned if the watchdog fails first.
absl::StatusOr<ncclComm*> InitBlocking(Watchdog& watchdog, const CudaDriver& cuda,
                                       const NcclLibrary& nccl, const std::vector<NcclId>& ids);

}  // namespace muster::gpu
