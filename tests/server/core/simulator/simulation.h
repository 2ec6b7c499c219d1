// One seeded life of a job: a stretch of faults, and then calm, in which it must finish.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace muster::sim {

// How often each fault and each kind of reply came up.
using Tally = std::map<std::string, uint64_t>;

// Returns a digest of all that the store did. Throws std::logic_error if it breaks a promise.
size_t Simulate(uint64_t seed, Tally& tally, bool trace);

}  // namespace muster::sim
