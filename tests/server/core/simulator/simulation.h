// Simulates one job from a seed. It injects faults for a while and then stops, after which the job
// must finish and leave nothing behind. Everything runs on the calling thread.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace muster::sim {

// How often each fault and each kind of reply came up.
using Counts = std::map<std::string, uint64_t>;

// Returns a digest of all that the store did. Throws std::logic_error if it breaks a promise.
size_t Simulate(uint64_t seed, Counts& counts, bool trace);

}  // namespace muster::sim
