#include "gpu/communicator.h"

#include <future>
#include <thread>

#include "base/error.h"

namespace muster::gpu {
namespace {

constexpr absl::string_view kInit = "NCCL's init";

int CallInit(const NcclLibrary& nccl, const Membership& me, std::vector<NcclId>& ids, bool blocking,
             ncclComm*& comm) {
  NcclConfig config;
  config.blocking = blocking ? 1 : 0;
  comm = nullptr;  // Some failures leave it unwritten.
  if (ids.size() == 1)
    return nccl.ncclCommInitRankConfig(&comm, me.world_size, ids[0], me.rank, &config);
  return nccl.ncclCommInitRankScalable(&comm, me.world_size, me.rank, static_cast<int>(ids.size()),
                                       ids.data(), &config);
}

absl::Status WithInitHint(const absl::Status& status) {
  if (!absl::IsDeadlineExceeded(status)) return status;
  return Error(status)
      .Note("every rank reached the store, so ranks probably cannot reach each other")
      .Hint("check firewalls between the hosts, and set NCCL_SOCKET_IFNAME to a shared network");
}

}  // namespace

absl::Status Settle(Vigil& vigil, const NcclLibrary& nccl, ncclComm* comm, int code,
                    absl::string_view call) {
  if (code != kNcclInProgress) return nccl.Check(code, call);
  return vigil.Await(call, [&]() -> absl::StatusOr<bool> {
    int state = kNcclSuccess;
    MUSTER_RETURN_IF_ERROR(nccl.Check(nccl.ncclCommGetAsyncError(comm, &state), call));
    if (state == kNcclInProgress) return false;
    MUSTER_RETURN_IF_ERROR(nccl.Check(state, call));
    return true;
  });
}

absl::Status InitNonBlocking(Vigil& vigil, const NcclLibrary& nccl, std::vector<NcclId> ids,
                             ncclComm*& comm) {
  const int code =
      CallInit(nccl, vigil.client().membership().value_or(Membership()), ids, false, comm);
  // Some releases return success from an init that is still under way.
  return WithInitHint(
      Settle(vigil, nccl, comm, code == kNcclSuccess ? kNcclInProgress : code, kInit));
}

absl::StatusOr<ncclComm*> InitBlocking(Vigil& vigil, const CudaDriver& cuda,
                                       const NcclLibrary& nccl, std::vector<NcclId> ids) {
  CUctx_st* context = nullptr;
  MUSTER_RETURN_IF_ERROR(cuda.Check(cuda.cuCtxGetCurrent(&context), "cuCtxGetCurrent"));
  std::packaged_task<absl::StatusOr<ncclComm*>()> init(
      [cuda, nccl, context, ids = std::move(ids),
       me = vigil.client().membership().value_or(
           Membership())]() mutable -> absl::StatusOr<ncclComm*> {
        MUSTER_RETURN_IF_ERROR(cuda.Check(cuda.cuCtxSetCurrent(context), "cuCtxSetCurrent"));
        ncclComm* comm = nullptr;
        MUSTER_RETURN_IF_ERROR(nccl.Check(CallInit(nccl, me, ids, true, comm), kInit));
        return comm;
      });
  auto result = init.get_future();
  std::thread(std::move(init)).detach();
  MUSTER_RETURN_IF_ERROR(WithInitHint(vigil.Await(kInit, [&result] {
    return result.wait_for(std::chrono::milliseconds(10)) == std::future_status::ready;
  })));
  return result.get();
}

}  // namespace muster::gpu
