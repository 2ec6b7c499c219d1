// Counts GPUs without loading the driver, so that the check can tell how many ought to be usable.
// The functions keep no state, so any thread may call them.
#pragma once

#include <cstdint>
#include <optional>

namespace muster::check {

// Returns the number of NVIDIA display controllers on the PCI bus. They are listed there whether or
// not a driver works.
uint32_t CountInstalledGpus();

// Returns the number of GPUs that CUDA_VISIBLE_DEVICES lists, or nullopt if it is unset. Like CUDA,
// this ignores everything from the first malformed entry on.
std::optional<uint32_t> CountAllowedGpus();

}  // namespace muster::check
