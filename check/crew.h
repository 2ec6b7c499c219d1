// Runs a node's worker processes to their end, whatever they do. The calling process never loads
// CUDA, so it can always kill them and say where they stood.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/system/child.h"
#include "check/common/check.pb.h"

namespace muster::check {

struct Assignment {
  Task task;
  EnvironmentChanges environment = {};
};

// Returns each worker's last word. One that crashed or hung has a failure that says so, and is not
// `concluded`. If `go_on` fails, the workers are killed and its error is returned.
absl::StatusOr<NodeResult> RunCrew(const std::vector<Assignment>& assignments,
                                   absl::Duration timeout,
                                   const std::function<absl::Status()>& go_on = nullptr);

}  // namespace muster::check
