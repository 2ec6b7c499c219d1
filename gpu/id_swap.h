// What ranks do through the store before any of them enters NCCL's init, which has no timeout and
// explains little. Every member of the attempt makes the same calls.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "gpu/cuda_driver.h"
#include "gpu/nccl_library.h"
#include "gpu/watchdog.h"

namespace muster::gpu {

// Fails on every rank if NCCL versions differ or two ranks have one GPU.
absl::Status CompareRanks(Watchdog& watchdog, const NcclLibrary& nccl, const Gpu& gpu);

// Returns fresh ids, the same on every rank: one for each `ranks_per_id` ranks if the library can
// use several, else one. Their makers must live until every rank has initialised.
absl::StatusOr<std::vector<NcclId>> SwapIds(Watchdog& watchdog, const NcclLibrary& nccl,
                                            int ranks_per_id);

// The first rank of the block that NCCL serves with id number `index`, which should make that id.
int MakerOfId(int index, int id_count, int world_size);

}  // namespace muster::gpu
