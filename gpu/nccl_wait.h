// Waits for NCCL without hanging with it. NCCL's calls have no timeout, so one that may block runs
// on a background thread while the caller polls it under a Watchdog.
//
// Call these on the thread that uses the watchdog. In each, `doing` names the work for error
// messages, for example "all-reduce".
#pragma once

#include <functional>
#include <future>

#include "absl/status/statusor.h"
#include "gpu/cuda_driver.h"
#include "gpu/nccl_library.h"
#include "gpu/watchdog.h"

namespace muster::gpu {

// The codes that the CUDA and NCCL functions in one background call returned.
struct CallResult {
  int cuda = kCudaSuccess;
  int nccl = kNcclSuccess;
};

// Turns NCCL's result `code` into a status. If another rank's failure could explain the error, it
// first waits to see whether the store reports one (see Watchdog::AttributeFailure()).
absl::Status CheckNcclResult(Watchdog& watchdog, const NcclLibrary& nccl, int code,
                             absl::string_view doing);

// Runs `call` on a detached thread, with this thread's GPU current. The call may never return, so
// whatever it uses must stay valid until the future is ready or the process exits.
absl::StatusOr<std::future<CallResult>> StartBackgroundCall(const CudaDriver& cuda,
                                                            std::function<CallResult()> call);

// Waits up to 10 ms for `call`. Returns false if it is still running, true if it succeeded, and
// otherwise its error. Once the call has returned, `call.valid()` is false.
absl::StatusOr<bool> PollBackgroundCall(Watchdog& watchdog, const CudaDriver& cuda,
                                        const NcclLibrary& nccl, std::future<CallResult>& call,
                                        absl::string_view doing);

// Returns true if `comm` has no operation in progress, false if it has one, or the error that
// NCCL's own threads have met.
absl::StatusOr<bool> PollCommunicator(Watchdog& watchdog, const NcclLibrary& nccl, ncclComm* comm,
                                      absl::string_view doing);

// Like Watchdog::Await(), but a timeout also quotes the last warning that NCCL gave, if any.
absl::Status AwaitNccl(Watchdog& watchdog, const NcclLibrary& nccl, absl::string_view doing,
                       const std::function<absl::StatusOr<bool>()>& done);

}  // namespace muster::gpu
