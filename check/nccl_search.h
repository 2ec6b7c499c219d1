// Finds the NCCL that training would load. pip's wheels put it where only PyTorch's own search path
// leads, so the loader alone would often find another one, or none.
#pragma once

#include <string>

#include "absl/time/time.h"
#include "check/common/check.pb.h"

namespace muster::check {

// Returns the library's path, or an empty string for the one that the loader finds. If training's
// cannot be known or tested, a probe of `node` says so.
std::string FindTrainingNccl(absl::Time until, Node& node);

}  // namespace muster::check
