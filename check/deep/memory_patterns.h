// The memory test of --deep. It fills a GPU's free memory with patterns, and reads them back.
//
// Only a worker process calls this, on its main thread. The process's exit frees what it allocates.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "check/deep/gpu_context.h"

namespace muster::check {

// Returns how many bytes were tested, or an error if any came back wrong. The memory stays
// allocated, so run this test last.
absl::StatusOr<uint64_t> TestMemory(const GpuContext& gpu);

}  // namespace muster::check
