// The self-test of collectives that `muster check` runs on every rank. It initialises a backend,
// and then, for each collective, verifies every element of one run and times further runs.
//
// Timing and bandwidth are computed as in nccl-tests. The verified run uses seeded integers, whose
// sums are exact in any order. The host generates and checks them, so no GPU code is needed.
//
// RunSelfTest() borrows its arguments until it returns. It blocks the calling thread, and calls the
// observer on that thread.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "gpu/collective_backend.h"
#include "gpu/timing_plan.h"
#include "gpu/watchdog.h"

namespace muster::gpu {

// The verified run is no larger than this, since the host checks it on one core.
inline constexpr uint64_t kVerifiedBytesMax = uint64_t{16} << 20;

struct SelfTestOptions {
  // `timing.bytes` is the size of the longer buffer. It is rounded to a whole number of elements
  // per rank.
  TimingRequest timing;
  // Seeds the verified data. It must be the same on every rank.
  uint32_t seed = 0;
  // Tests all-reduce alone, and reports the best of several timings, since noise can only slow a
  // run. This is for comparing links with each other.
  bool all_reduce_only = false;
  // Repeats each timing for up to a second more, and reports the best. A busy host is unlikely to
  // disturb every timing in that second.
  bool thorough = false;
  // Further sizes, up to `timing.bytes`, at which all-reduce is verified and timed. They are
  // reported as the phase "sweep".
  std::vector<uint64_t> sweep = {};
};

struct Measurement {
  std::string phase;
  // How long the phase took, or for a timed collective, how long one run took.
  double seconds = 0;
  // The size of a timed collective. It is zero for any other phase.
  uint64_t bytes = 0;
  // Bus bandwidth is bytes / seconds times this.
  double bus_factor = 0;
  // How many runs `seconds` is the mean of.
  int runs = 0;
};

struct SelfTestObserver {
  // Called before each phase, so that the caller can say in which phase a hang occurred.
  std::function<void(const std::string& phase)> began;
  // Called with each result as soon as it is known.
  std::function<void(const Measurement&)> measured;
};

// Returns whether `failure` is RunSelfTest()'s report of a collective that gave a wrong result. The
// answer travels as a payload, so pass the status that RunSelfTest() returned, and not one that was
// rebuilt from its code and message.
bool IsWrongData(const absl::Status& failure);

// Runs the self-test. Every member of the attempt must call this with the same options. Afterwards
// the caller calls the backend's Close(), or its Abort() if this failed.
absl::Status RunSelfTest(Watchdog& watchdog, Backend& backend, const SelfTestOptions& options,
                         const SelfTestObserver& observer);

}  // namespace muster::gpu
