// Creates NCCL's unique ids and distributes them through the store, so that ranks can start NCCL's
// init.
//
// Call it on the thread that uses the watchdog. It keeps none of its arguments.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "gpu/nccl_library.h"
#include "gpu/watchdog.h"

namespace muster::gpu {

// Returns new ids, which are the same on every rank: one for each `ranks_per_id` ranks if the
// library can use several, and otherwise one. Every member of the attempt must call this.
//
// An id holds an address at which the process that created it listens, so that process must live
// until every rank has finished NCCL's init.
absl::StatusOr<std::vector<NcclId>> ExchangeNcclIds(Watchdog& watchdog, const NcclLibrary& nccl,
                                                    int ranks_per_id);

}  // namespace muster::gpu
