// Lays a job's stacks out as the text of `muster stacks`.
//
// The function is pure, so any thread may call it.
#pragma once

#include <string>

#include "muster/v1/store.pb.h"

namespace muster::watch {

// Unless `in_full`, it shows only the user's own frames and the innermost, and of many different
// stacks only the rarest and the commonest.
std::string RenderStacks(const v1::JobStacks& stacks, bool in_full);

}  // namespace muster::watch
