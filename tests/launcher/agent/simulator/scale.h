// Measures what a large simulated job costs, for scripts/bench.
#pragma once

#include <cstdint>
#include <string>

namespace muster::sim {

// Starts a job of `nodes` launchers, makes one worker fail, and lets the job restart. Returns JSON
// with the CPU time, messages and bytes of each of those two steps.
std::string MeasureScale(uint32_t nodes);

// Does the same for other work that depends on a job's size: half of `nodes` waiting for the rest,
// one spare for every 13 nodes, the exclusion of as many hosts, and one restart of a small job for
// every 25 nodes.
std::string MeasureGrowth(uint32_t nodes);

}  // namespace muster::sim
