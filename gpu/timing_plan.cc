#include "gpu/timing_plan.h"

#include <algorithm>

namespace muster::gpu {
namespace {

// One run may take 1/40 of the timeout, and one timing 1/24. A test makes four timings, and a sweep
// that may take as long as another four, and each timing has one extra run to warm up. All of that
// takes at most about two thirds of the timeout.
constexpr int kRunsPerTimeout = 40;
constexpr int kTimingsPerTimeout = 24;
constexpr int kTimingsPerSweep = 4;
constexpr absl::Duration kDefaultRunTimeMax = absl::Milliseconds(500);
constexpr absl::Duration kDefaultTimingTimeMax = absl::Seconds(2);
// What launching a collective may cost, however small it is.
constexpr absl::Duration kRunTimeMin = absl::Microseconds(50);

// Estimates how long one run of `bytes` takes. A run that is smaller than the sample is assumed to
// be no quicker, since the sample's time may be all latency.
absl::Duration EstimateRun(uint64_t bytes, const SpeedSample& sample) {
  const double scale = static_cast<double>(bytes) / static_cast<double>(sample.bytes);
  return std::max(sample.time * std::max(scale, 1.0), kRunTimeMin);
}

// Returns how many runs of length `run` fit in a timing, if `timings` timings share one budget.
int FitRuns(const TimingRequest& request, absl::Duration run, int64_t timings) {
  absl::Duration budget = request.timeout / kTimingsPerTimeout;
  if (!request.runs_chosen) budget = std::min(budget, kDefaultTimingTimeMax);
  return static_cast<int>(std::clamp<int64_t>(budget / timings / run, 1, request.runs));
}

}  // namespace

TimingPlan FitTiming(const TimingRequest& request, const SpeedSample& sample) {
  absl::Duration run_max = request.timeout / kRunsPerTimeout;
  if (!request.bytes_chosen) run_max = std::min(run_max, kDefaultRunTimeMax);
  uint64_t bytes = request.bytes;
  while (EstimateRun(bytes, sample) > run_max && bytes / 2 >= sample.bytes) bytes /= 2;
  return {bytes, FitRuns(request, EstimateRun(bytes, sample), 1)};
}

std::vector<TimingPlan> FitSweep(const TimingRequest& request, const std::vector<uint64_t>& sizes,
                                 const SpeedSample& sample) {
  const uint64_t bytes_max = FitTiming(request, sample).bytes;
  const int64_t sizes_per_timing = std::ssize(sizes) / kTimingsPerSweep + 1;
  std::vector<TimingPlan> plans;
  for (const uint64_t bytes : sizes) {
    if (bytes > bytes_max) continue;
    plans.push_back({bytes, FitRuns(request, EstimateRun(bytes, sample), sizes_per_timing)});
  }
  return plans;
}

}  // namespace muster::gpu
