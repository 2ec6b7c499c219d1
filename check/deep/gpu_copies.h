// The copy test of --deep. It verifies and times copies between the host and each GPU, and from
// each GPU to the next. The copies run one after another, so that they do not compete for a link.
//
// Only a worker process calls this, on its main thread. The process's exit frees what it allocates.
#pragma once

#include "absl/status/status.h"
#include "check/deep/deep_result.h"

namespace muster::check {

// Tests all visible GPUs, and passes each result to `add`. A copy that fails is a result too. An
// error is returned only if a GPU could not be set up for the test.
absl::Status TestCopies(const ResultCallback& add);

}  // namespace muster::check
