// Groups ranks whose stacks are equal, for `muster stacks`.
//
// The function is pure, so any thread may call it.
#pragma once

#include "watch/groups.h"

namespace muster::watch {

// `reports` is in rank order, and may cover only some ranks. The result is at most
// kStacksBytesMax, and leaves `attempt` and `world_size` unset.
v1::JobStacks GroupStacks(const Reports& reports);

}  // namespace muster::watch
