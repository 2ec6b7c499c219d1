// Chooses the size and the number of runs of a timed collective, so that a slow network yields a
// measurement instead of a timeout. The functions are pure, so any thread may call them.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/time/time.h"

namespace muster::gpu {

struct TimingRequest {
  uint64_t bytes = 0;
  int runs = 0;
  // Whether the user chose `bytes` and `runs`. A default is reduced to keep the test short. The
  // user's choice is reduced only to keep the test within its timeout.
  bool bytes_chosen = false;
  bool runs_chosen = false;
  // The time allowed for the whole test.
  absl::Duration timeout;
};

// How long one small all-reduce took.
struct SpeedSample {
  uint64_t bytes = 0;
  absl::Duration time;
};

struct TimingPlan {
  uint64_t bytes = 0;
  int runs = 0;

  bool operator==(const TimingPlan&) const = default;
};

// Reduces `request` until it fits the time allowed at the sampled speed. The size is halved as
// often as needed, but not to below the sample's size, and at least one run remains.
TimingPlan FitTiming(const TimingRequest& request, const SpeedSample& sample);

// Returns a plan for each of `sizes`, leaving out those above the size that FitTiming() allows.
std::vector<TimingPlan> FitSweep(const TimingRequest& request, const std::vector<uint64_t>& sizes,
                                 const SpeedSample& sample);

}  // namespace muster::gpu
