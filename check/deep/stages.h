// One node's part in each stage of --deep. The GPUs are touched only by worker processes, and one
// that crashes or hangs becomes a failed result.
#pragma once

#include <vector>

#include "absl/time/time.h"
#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "check/deep/counters.h"

namespace muster::check {

// How long one stage may take.
inline absl::Duration DeepTimeout(const Options& options) {
  return options.TimeoutOn(/*nccl=*/true) + absl::Minutes(1);
}

// All of the node's GPUs at once, so that power and cooling are loaded too.
DeepResults LoadEachGpu(const Node& node, const Options& options);

DeepResults TestEachCopy(const Options& options);

std::vector<Counters> ReadCounters(const Node& node, const Options& options);

}  // namespace muster::check
