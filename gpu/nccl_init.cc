#include "gpu/nccl_init.h"

#include <memory>

#include "base/error.h"
#include "gpu/nccl_wait.h"

namespace muster::gpu {
namespace {

constexpr absl::string_view kInitName = "NCCL's init";

int CallInit(const NcclLibrary& nccl, const Membership& me, std::vector<NcclId> ids, bool blocking,
             ncclComm*& comm) {
  NcclConfig config;
  config.blocking = blocking ? 1 : 0;
  comm = nullptr;  // After some failures NCCL does not write it.
  if (ids.size() == 1)
    return nccl.ncclCommInitRankConfig(&comm, me.world_size, ids[0], me.rank, &config);
  return nccl.ncclCommInitRankScalable(&comm, me.world_size, me.rank, static_cast<int>(ids.size()),
                                       ids.data(), &config);
}

// If `status` could mean that ranks cannot reach rank 0, returns it with a note of the address at
// which rank 0 listens. Returns any other status as it is.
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

absl::StatusOr<ncclComm*> InitNonBlocking(Watchdog& watchdog, const NcclLibrary& nccl,
                                          const std::vector<NcclId>& ids) {
  ncclComm* comm = nullptr;
  const int code =
      CallInit(nccl, watchdog.client().membership().value_or(Membership()), ids, false, comm);
  // Some releases return success from an init that is still under way.
  const absl::Status status =
      code == kNcclSuccess || code == kNcclInProgress
          ? AwaitNccl(watchdog, nccl, kInitName,
                      [&] { return PollCommunicator(watchdog, nccl, comm, kInitName); })
          : CheckNcclResult(watchdog, nccl, code, kInitName);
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
  MUSTER_ASSIGN_OR_RETURN(std::future<CallResult> call, StartBackgroundCall(cuda, init));
  const absl::Status status = AwaitNccl(watchdog, nccl, kInitName, [&] {
    return PollBackgroundCall(watchdog, cuda, nccl, call, kInitName);
  });
  MUSTER_RETURN_IF_ERROR(ExplainInit(status, nccl, ids[0]));
  return *comm;
}

}  // namespace muster::gpu
