// Brings up an NCCL communicator from swapped ids, under a deadline.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "gpu/cuda_driver.h"
#include "gpu/nccl_library.h"
#include "gpu/vigil.h"

namespace muster::gpu {

// Both need this rank's GPU to be current. After a failure, NCCL may be stuck for good in this
// process, so exit it.

// Any call on the result may return "in progress", and must then be followed by Settle(). On
// failure `comm` is null, or is left for the caller to abort.
absl::Status InitNonBlocking(Vigil& vigil, const NcclLibrary& nccl, std::vector<NcclId> ids,
                             ncclComm*& comm);

// An ordinary communicator. NCCL's init runs on another thread, which is abandoned on failure.
absl::StatusOr<ncclComm*> InitBlocking(Vigil& vigil, const CudaDriver& cuda,
                                       const NcclLibrary& nccl, std::vector<NcclId> ids);

// Waits until the call that returned `code` on a non-blocking communicator has taken effect.
absl::Status Settle(Vigil& vigil, const NcclLibrary& nccl, ncclComm* comm, int code,
                    absl::string_view call);

}  // namespace muster::gpu
