// Runs this node's part in each stage of --deep. Only worker processes touch the GPUs, and a worker
// that crashes or hangs yields a failed result. Only the thread that runs the check calls these
// functions, which own their workers and block until those have ended.
#pragma once

#include <vector>

#include "absl/time/time.h"
#include "check/common/check.pb.h"
#include "check/common/options.h"

namespace muster::check {

// Returns how long one stage may take.
inline absl::Duration DeepTimeout(const Options& options) {
  return options.TimeoutOn(/*nccl=*/true) + absl::Minutes(1);
}

// Runs the load tests on all of the node's GPUs at once, so that power and cooling are under load
// too.
DeepResults RunLoadStage(const Node& node, const Options& options);

// Runs the copy tests of all GPUs in one worker.
DeepResults RunCopyStage(const Options& options);

// Reads the error counters of the node's GPUs and RDMA ports.
std::vector<Counters> ReadCounters(const Node& node, const Options& options);

}  // namespace muster::check
