#include "gpu/nccl_id_exchange.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/environment_variables.h"
#include "base/error.h"

namespace muster::gpu {
namespace {

// Returns the rank that should create id number `index`. NCCL divides the ranks into `id_count`
// consecutive blocks and bootstraps each with one id; this is the first rank of that id's block.
int CreatorOfId(int index, int id_count, int world_size) {
  return index * (world_size / id_count) + std::min(index, world_size % id_count);
}

}  // namespace

absl::StatusOr<std::vector<NcclId>> ExchangeNcclIds(Watchdog& watchdog, const NcclLibrary& nccl,
                                                    int ranks_per_id) {
  Client& client = watchdog.client();
  const Membership me = client.membership().value_or(Membership());
  // With NCCL_COMM_ID set, NCCL returns the same id every time, so only one can be used.
  const bool several = nccl.ncclCommInitRankScalable != nullptr && !Env("NCCL_COMM_ID");
  const int id_count = several ? (me.world_size - 1) / ranks_per_id + 1 : 1;

  std::string own_id;
  for (int index = 0; index < id_count; ++index) {
    if (CreatorOfId(index, id_count, me.world_size) != me.rank) continue;
    NcclId id{};
    MUSTER_RETURN_IF_ERROR(nccl.Check(nccl.ncclGetUniqueId(&id), "ncclGetUniqueId"));
    own_id.assign(id.bytes.data(), id.bytes.size());
  }
  std::string all;
  if (id_count == 1) {
    MUSTER_ASSIGN_OR_RETURN(all, client.Broadcast("nccl/id", own_id, {watchdog.remaining()}));
  } else {
    MUSTER_ASSIGN_OR_RETURN(const auto parts,
                            client.AllGather("nccl/id", own_id, {watchdog.remaining()}));
    all = absl::StrJoin(parts, "");
  }
  std::vector<NcclId> ids(static_cast<size_t>(id_count));
  if (all.size() != ids.size() * sizeof(NcclId)) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "ranks disagree on how many NCCL ids to use")
        .Hint("give all the same `ranks_per_id` and NCCL_COMM_ID");
  }
  for (size_t i = 0; i < ids.size(); ++i)
    all.copy(ids[i].bytes.data(), sizeof(NcclId), i * sizeof(NcclId));
  return ids;
}

}  // namespace muster::gpu
