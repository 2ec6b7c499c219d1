// Brings a backend up, then for each collective verifies every element of one run and times more.
//
// Timing and bandwidth follow nccl-tests. The verified run is on seeded integers, whose sums are
// exact in any order. They are filled in and checked on the host, so no GPU code is needed.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "gpu/backend.h"
#include "gpu/timing_plan.h"
#include "gpu/watchdog.h"

namespace muster::gpu {

// The verified run is no larger than this, since the host checks it on one core.
inline constexpr uint64_t kVerifiedBytesMax = uint64_t{16} << 20;

struct SelfTestOptions {
  // The size is that of the longer buffer, and is rounded to a whole number of elements per rank.
  TimingRequest timing;
  // The same on every rank.
  uint32_t seed = 0;
  // For comparing links: all-reduce alone, and the best of several timings, since noise only slows.
  bool all_reduce_only = false;
  // Goes on timing for up to a second, which a busy host's scheduler is unlikely to spoil whole.
  bool thorough = false;
  // Sizes up to the main one at which all-reduce is also verified and timed, as the phase "sweep".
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
  // How many runs `seconds` is the mean of.
  int runs = 0;
};

struct SelfTestObserver {
  // Called before each phase, so that a hang can be placed.
  std::function<void(const std::string& phase)> began;
  std::function<void(const Measurement&)> measured;
};

// Returns whether `failure` is RunSelfTest()'s report of a collective that gave a wrong result. The
// answer travels as a payload, so pass the status that RunSelfTest() returned, and not one that was
// rebuilt from its code and message.
bool IsWrongData(const absl::Status& failure);

// The caller then closes the backend, or aborts it if this failed.
absl::Status RunSelfTest(Watchdog& watchdog, Backend& backend, const SelfTestOptions& options,
                         const SelfTestObserver& observer);

}  // namespace muster::gpu
