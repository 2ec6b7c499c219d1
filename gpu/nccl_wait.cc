#include "gpu/nccl_wait.h"

#include <thread>

#include "base/error.h"

namespace muster::gpu {

absl::Status CheckNcclResult(Watchdog& watchdog, const NcclLibrary& nccl, int code,
                             absl::string_view doing) {
  const absl::Status status = nccl.Check(code, doing);
  return nccl.MayBeCausedByAnotherRank(code) ? watchdog.AttributeFailure(status, doing) : status;
}

absl::StatusOr<std::future<CallResult>> StartBackgroundCall(const CudaDriver& cuda,
                                                            std::function<CallResult()> call) {
  CUctx_st* context = nullptr;
  MUSTER_RETURN_IF_ERROR(cuda.Check(cuda.cuCtxGetCurrent(&context), "cuCtxGetCurrent"));
  std::packaged_task<CallResult()> task(
      [set_current = cuda.cuCtxSetCurrent, context, call = std::move(call)] {
        const int code = set_current(context);
        return code == kCudaSuccess ? call() : CallResult{.cuda = code};
      });
  std::future<CallResult> result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

absl::StatusOr<bool> PollBackgroundCall(Watchdog& watchdog, const CudaDriver& cuda,
                                        const NcclLibrary& nccl, std::future<CallResult>& call,
                                        absl::string_view doing) {
  if (call.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) return false;
  const CallResult result = call.get();
  MUSTER_RETURN_IF_ERROR(CheckNcclResult(watchdog, nccl, result.nccl, doing));
  MUSTER_RETURN_IF_ERROR(cuda.Check(result.cuda, doing));
  return true;
}

absl::StatusOr<bool> PollCommunicator(Watchdog& watchdog, const NcclLibrary& nccl, ncclComm* comm,
                                      absl::string_view doing) {
  int state = kNcclSuccess;
  MUSTER_RETURN_IF_ERROR(nccl.Check(nccl.ncclCommGetAsyncError(comm, &state), doing));
  if (state == kNcclInProgress) return false;
  MUSTER_RETURN_IF_ERROR(CheckNcclResult(watchdog, nccl, state, doing));
  return true;
}

absl::Status AwaitNccl(Watchdog& watchdog, const NcclLibrary& nccl, absl::string_view doing,
                       const std::function<absl::StatusOr<bool>()>& done) {
  const absl::Status status = watchdog.Await(doing, done);
  if (!absl::IsDeadlineExceeded(status)) return status;
  return Error(status).Note(nccl.DescribeLastWarning());
}

}  // namespace muster::gpu
