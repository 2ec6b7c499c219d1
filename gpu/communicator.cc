#include "gpu/communicator.h"

#include <memory>
#include <thread>

#include "absl/strings/str_cat.h"
#include "base/error.h"

namespace muster::gpu {
namespace {

constexpr absl::string_view kInit = "NCCL's init";

int CallInit(const NcclLibrary& nccl, const Membership& me, std::vector<NcclId> ids, bool blocking,
             ncclComm*& comm) {
  NcclConfig config;
  config.blocking = blocking ? 1 : 0;
  comm = nullptr;  // Some failures leave it unwritten.
  if (ids.size() == 1)
    return nccl.ncclCommInitRankConfig(&comm, me.world_size, ids[0], me.rank, &config);
  return nccl.ncclCommInitRankScalable(&comm, me.world_size, me.rank, static_cast<int>(ids.size()),
                                       ids.data(), &config);
}

absl::Status CheckCode(Watchdog& watchdog, const NcclLibrary& nccl, int code,
                       absl::string_view doing) {
  const absl::Status status = nccl.Check(code, doing);
  return nccl.MayBeFromPeer(code) ? watchdog.Attribute(status, doing) : status;
}

// Says where ranks were told to meet, if `status` could mean that they cannot reach it.
absl::Status ExplainInit(const absl::Status& status, const NcclLibrary& nccl, const NcclId& id) {
  if (!absl::IsDeadlineExceeded(status) && !absl::IsInternal(status)) return status;
  Error error(status);
  if (const std::optional<BootstrapAddress> root = nccl.AddressIn(id)) {
    error.Note("NCCL on rank 0 listens at " + Endpoint{root->ip.ToString(), root->port}.ToString());
  }
  if (!absl::IsDeadlineExceeded(status)) return error;
  return error.Note("every rank reached the store, so ranks probably cannot reach each other")
      .Hint("check firewalls between the hosts, and set NCCL_SOCKET_IFNAME to a shared network");
}

}  // namespace

absl::StatusOr<std::future<CallResult>> StartCall(const CudaDriver& cuda,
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

absl::StatusOr<bool> FinishCall(Watchdog& watchdog, const CudaDriver& cuda, const NcclLibrary& nccl,
                                std::future<CallResult>& call, absl::string_view doing) {
  if (call.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) return false;
  const CallResult result = call.get();
  MUSTER_RETURN_IF_ERROR(CheckCode(watchdog, nccl, result.nccl, doing));
  MUSTER_RETURN_IF_ERROR(cuda.Check(result.cuda, doing));
  return true;
}

absl::StatusOr<bool> PollCommunicator(Watchdog& watchdog, const NcclLibrary& nccl, ncclComm* comm,
                                      absl::string_view doing) {
  int state = kNcclSuccess;
  MUSTER_RETURN_IF_ERROR(nccl.Check(nccl.ncclCommGetAsyncError(comm, &state), doing));
  if (state == kNcclInProgress) return false;
  MUSTER_RETURN_IF_ERROR(CheckCode(watchdog, nccl, state, doing));
  return true;
}

absl::Status AwaitNccl(Watchdog& watchdog, const NcclLibrary& nccl, absl::string_view doing,
                       const std::function<absl::StatusOr<bool>()>& done) {
  const absl::Status status = watchdog.Await(doing, done);
  if (!absl::IsDeadlineExceeded(status)) return status;
  return Error(status).Note(nccl.DescribeLastWarning());
}

absl::StatusOr<ncclComm*> InitNonBlocking(Watchdog& watchdog, const NcclLibrary& nccl,
                                          const std::vector<NcclId>& ids) {
  ncclComm* comm = nullptr;
  const int code =
      CallInit(nccl, watchdog.client().membership().value_or(Membership()), ids, false, comm);
  // Some releases return success from an init that is still under way.
  const absl::Status status =
      code == kNcclSuccess || code == kNcclInProgress
          ? AwaitNccl(watchdog, nccl, kInit,
                      [&] { return PollCommunicator(watchdog, nccl, comm, kInit); })
          : CheckCode(watchdog, nccl, code, kInit);
  MUSTER_RETURN_IF_ERROR(ExplainInit(status, nccl, ids[0]));
  return comm;
}

absl::StatusOr<ncclComm*> InitBlocking(Watchdog& watchdog, const CudaDriver& cuda,
                                       const NcclLibrary& nccl, const std::vector<NcclId>& ids) {
  // The thread may outlive this function, so it holds copies of all that it uses.
  const auto comm = std::make_shared<ncclComm*>();
  const auto init = [nccl, ids, comm, me = watchdog.client().membership().value_or(Membership())] {
    return CallResult{.nccl = CallInit(nccl, me, ids, true, *comm)};
  };
  MUSTER_ASSIGN_OR_RETURN(std::future<CallResult> call, StartCall(cuda, init));
  const absl::Status status = AwaitNccl(
      watchdog, nccl, kInit, [&] { return FinishCall(watchdog, cuda, nccl, call, kInit); });
  MUSTER_RETURN_IF_ERROR(ExplainInit(status, nccl, ids[0]));
  return *comm;
}

}  // namespace muster::gpu
