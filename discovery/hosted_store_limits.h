// The quotas of a store that runs inside one of a job's nodes, for the nodes or for their workers.
//
// The function keeps no state, so any thread may call it.
#pragma once

#include <cstdint>
#include <optional>

#include "base/limits.h"

namespace muster::discovery {

// `job_bytes` is the value of --max-job-bytes. Such a store has one user, and takes the place of
// PyTorch's own, which has no quota. The default is therefore half of the machine's memory, if that
// is more than `muster serve` would allow.
StoreLimits HostedStoreLimits(std::optional<uint64_t> job_bytes);

}  // namespace muster::discovery
