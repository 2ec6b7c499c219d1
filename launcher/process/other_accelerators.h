// Counts accelerators that are not NVIDIA's, such as AMD's and Intel's GPUs. Each maker has its own
// rules for which are visible and for how a card is split, so the count is left to the workers'
// PyTorch, as it is under torchrun.
//
// `muster run` calls these on its main thread.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace muster::launcher {

// Returns whether a driver has an AMD GPU, or an Intel GPU that is not part of the CPU. It is
// quick.
bool HasAmdOrIntelGpu();

// `kind` is "gpu", "xpu" or "auto", as for torchrun's --nproc-per-node. This imports PyTorch in a
// child process, and fails if that fails.
absl::StatusOr<int> CountDevicesWithTorch(const std::string& kind);

}  // namespace muster::launcher
