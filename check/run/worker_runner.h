// Starts a node's worker processes and collects their results, even if they crash or hang. The
// calling process never loads CUDA, so it can always kill them and report which phase they had
// reached.
//
// The function owns the workers, and blocks the calling thread until they have exited or been
// killed.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/system/child_process.h"
#include "check/common/check.pb.h"

namespace muster::check {

// Describes one worker process to start.
struct WorkerSpec {
  WorkerTask task;
  EnvironmentChanges environment = {};
};

// Runs one worker for each of `specs`, which must not be empty, and returns each worker's final
// progress. A worker that crashed or hung is not `concluded`, and has a failure that says what
// happened. `check_cancelled` is called at least every 100 ms. If it returns an error, the workers
// are killed and that error is returned.
absl::StatusOr<NodeResult> RunWorkers(
    const std::vector<WorkerSpec>& specs, absl::Duration timeout,
    const std::function<absl::Status()>& check_cancelled = nullptr);

}  // namespace muster::check
