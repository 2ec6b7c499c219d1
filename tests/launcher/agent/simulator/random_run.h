// Runs one simulated job through faults that a seed chooses, and throws if it breaks a rule.
#pragma once

#include <cstdint>
#include <ostream>

#include "tests/launcher/agent/simulator/rule_checker.h"

namespace muster::sim {

// Returns a digest of what happened, which is the same each time for one seed. `log` may be null.
uint64_t RunSeed(uint64_t seed, Counts& counts, std::ostream* log, bool traces);

}  // namespace muster::sim
