// Probes the health of each GPU through NVML: memory errors, pending repairs, throttling, PCIe
// width and NVLinks. NVML can hang, so only a worker process calls this, on its main thread. The
// caller owns the node.
#pragma once

#include <cstdint>

#include "check/common/check.pb.h"

namespace muster::check {

// Probes the GPUs that `node` already lists, and adds the results and traits to it. A GPU with less
// than `bytes_needed` of free memory fails.
void ProbeGpus(uint64_t bytes_needed, Node& node);

}  // namespace muster::check
