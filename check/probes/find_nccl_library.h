// Finds the NCCL library that training would load. pip's wheels put it where only PyTorch's own
// search path leads, so the dynamic loader alone would often find another NCCL, or none.
//
// A worker process calls this on its main thread, before it loads NCCL. The caller owns the node.
#pragma once

#include <string>

#include "absl/time/time.h"
#include "check/common/check.pb.h"

namespace muster::check {

// Returns the library's path, or an empty string to leave the choice to the dynamic loader. It runs
// Python and `ldd`, and stops waiting for them at `deadline`. If training's NCCL cannot be
// identified or tested, it adds a skipped probe to `node` that says why.
std::string FindTrainingNccl(absl::Time deadline, Node& node);

}  // namespace muster::check
