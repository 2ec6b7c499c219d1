// The names of the test phases that the check looks up in a worker's results.
// gpu/collective_self_test.cc gives the phases these names, and `--json` prints them. They are
// constants, so any thread may use them.
#pragma once

namespace muster::check {

inline constexpr const char* kAllReducePhase = "all-reduce";
inline constexpr const char* kSweepPhase = "sweep";

}  // namespace muster::check
