// Probes what a job needs of its host besides GPUs: RDMA ports, memory, /dev/shm and resource
// limits. The caller owns the arguments, and no state is kept, so any thread may call it.
#pragma once

#include <cstdint>

#include "check/common/check.pb.h"

namespace muster::check {

// Adds the probes' results and the RDMA ports to `node`. The probe of host memory fails if less
// than `bytes_needed` is available.
void ProbeHost(uint64_t bytes_needed, Node& node);

}  // namespace muster::check
