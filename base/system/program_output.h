// Runs a short command, such as a query to Python or to Slurm, and returns what it prints.
//
// The function keeps no state, so any thread may call it.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace muster {

// Runs `command` and returns its stdout. Fails unless it exits with code 0 by `deadline`.
absl::StatusOr<std::string> OutputOf(const std::vector<std::string>& command, absl::Time deadline);

}  // namespace muster
