// Brings up an NCCL communicator from swapped ids, and waits on NCCL, all under a deadline.
#pragma once

#include <functional>
#include <future>
#include <vector>

#include "absl/status/statusor.h"
#include "gpu/cuda_driver.h"
#include "gpu/nccl_library.h"
#include "gpu/watchdog.h"

namespace muster::gpu {

// Both need this rank's GPU to be current. A half-made communicator is left as it is, because
// aborting one can hang. After a failure, NCCL may be stuck for good in this process, so exit it.

// Any call on the result may return "in progress".
absl::StatusOr<ncclComm*> InitNonBlocking(Watchdog& watchdog, const NcclLibrary& nccl,
                                          const std::vector<NcclId>& ids);

// An ordinary communicator. NCCL's init runs on another thread, which is abandoned on failure.
absl::StatusOr<ncclComm*> InitBlocking(Watchdog& watchdog, const CudaDriver& cuda,
                                       const NcclLibrary& nccl, const std::vector<NcclId>& ids);

// What the CUDA and NCCL functions of a call returned.
struct CallResult {
  int cuda = kCudaSuccess;
  int nccl = kNcclSuccess;
};

// Runs `call` on a thread of its own, with this thread's GPU current, since it may block for good.
absl::StatusOr<std::future<CallResult>> StartCall(const CudaDriver& cuda,
                                                  std::function<CallResult()> call);

// Returns whether `call` has returned, or its error. It is no longer valid once it has returned.
absl::StatusOr<bool> FinishCall(Watchdog& watchdog, const CudaDriver& cuda, const NcclLibrary& nccl,
                                std::future<CallResult>& call, absl::string_view doing);

// Returns whether `comm` has no call in progress, or the error that NCCL's threads have met.
absl::StatusOr<bool> PollCommunicator(Watchdog& watchdog, const NcclLibrary& nccl, ncclComm* comm,
                                      absl::string_view doing);

// Watchdog::Await(). A time-out quotes any warning that NCCL gave before it hung.
absl::Status AwaitNccl(Watchdog& watchdog, const NcclLibrary& nccl, absl::string_view doing,
                       const std::function<absl::StatusOr<bool>()>& done);

}  // namespace muster::gpu
