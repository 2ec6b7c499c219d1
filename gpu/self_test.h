// Brings a backend up, then for each collective verifies every element of one run and times more.
//
// Timing and bandwidth follow nccl-tests. Inputs are seeded integers, whose sums are exact in any
// order, and are filled in and checked on the host, so no GPU code is needed.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "gpu/backend.h"
#include "gpu/vigil.h"

namespace muster::gpu {

struct SelfTestOptions {
  // Of the longer buffer. It is rounded down to a whole number of elements per rank, at least one.
  uint64_t bytes = 0;
  int iterations = 0;
  // The same on every rank.
  uint32_t seed = 0;
  // For comparing links: all-reduce alone, and the best of several timings, since noise only slows.
  bool all_reduce_only = false;
  // Goes on timing for up to a second, which a busy host's scheduler is unlikely to spoil whole.
  bool thorough = false;
  // Sizes up to `bytes` at which all-reduce is also verified and timed, as the phase "sweep".
  std::vector<uint64_t> sweep = {};
};

struct Measurement {
  std::string phase;
  // For a timed collective, of one run.
  double seconds = 0;
  // Zero unless the phase is a timed collective.
  uint64_t bytes = 0;
  // Bus bandwidth is bytes / seconds times this.
  double bus_factor = 0;
};

struct SelfTestObserver {
  // Called before each phase, so that a hang can be placed.
  std::function<void(const std::string& phase)> began;
  std::function<void(const Measurement&)> measured;
};

// The caller then closes the backend, or aborts it if this failed.
absl::Status RunSelfTest(Vigil& vigil, Backend& backend, const SelfTestOptions& options,
                         const SelfTestObserver& observer);

}  // namespace muster::gpu
