// Implements CreateNcclComm(), which the public header muster/nccl.h declares.
#include "muster/nccl.h"

#include <algorithm>

#include "base/error.h"
#include "gpu/nccl_id_exchange.h"
#include "gpu/nccl_init.h"
#include "gpu/rank_compatibility.h"

namespace muster {
namespace {

absl::Status SelectGpu(const gpu::CudaDriver& cuda, std::optional<int> device, int local_rank) {
  if (device) return cuda.Select(*device);
  if (cuda.Current().ok()) return absl::OkStatus();
  // If a scheduler shows each rank only its own GPU, the remainder selects GPU 0. If the ranks
  // really outnumber the GPUs, CheckRanksAreCompatible() reports it.
  MUSTER_ASSIGN_OR_RETURN(const std::vector<gpu::Gpu> gpus, cuda.ListGpus());
  return cuda.Select(local_rank % std::max(static_cast<int>(gpus.size()), 1));
}

absl::StatusOr<ncclComm*> CreateCommunicator(Client& client, const Membership& me,
                                             const NcclOptions& options) {
  gpu::Watchdog watchdog(client, options.timeout);
  MUSTER_ASSIGN_OR_RETURN(const auto cuda, gpu::CudaDriver::Load());
  MUSTER_ASSIGN_OR_RETURN(const auto nccl, gpu::NcclLibrary::Linked());
  MUSTER_RETURN_IF_ERROR(SelectGpu(cuda, options.device, me.local_rank));
  MUSTER_ASSIGN_OR_RETURN(const gpu::Gpu current, cuda.Current());
  MUSTER_RETURN_IF_ERROR(gpu::CheckRanksAreCompatible(watchdog, nccl, current));
  MUSTER_ASSIGN_OR_RETURN(const auto ids,
                          gpu::ExchangeNcclIds(watchdog, nccl, options.ranks_per_id));
  return options.blocking ? gpu::InitBlocking(watchdog, cuda, nccl, ids)
                          : gpu::InitNonBlocking(watchdog, nccl, ids);
}

}  // namespace

absl::StatusOr<ncclComm*> CreateNcclComm(Client& client, const NcclOptions& options) {
  const std::optional<Membership> me = client.membership();
  if (!me || me->rank_count != 1) {
    return UsageError("CreateNcclComm() needs a client that has joined for one rank");
  }
  if (options.ranks_per_id < 1) return UsageError("`ranks_per_id` must be at least 1");
  absl::StatusOr<ncclComm*> comm = CreateCommunicator(client, *me, options);
  if (!comm.ok()) gpu::EndAttemptIfOwnFailure(client, comm.status());
  return comm;
}

}  // namespace muster
