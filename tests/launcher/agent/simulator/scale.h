// Measures what a large simulated job costs, for scripts/bench.
#pragma once

#include <cstdint>
#include <string>

namespace muster::sim {

// Starts a job of `nodes` launchers, makes one worker fail, and lets the job restart. Returns JSON
// with the CPU time, messages and bytes of each of those two steps.
std::string MeasureScale(uint32_t nodes);

}  // namespace muster::sim
