// Orders strings as people do, by the value of the numbers in them. The function is pure, so any
// thread may call it.
#pragma once

#include "absl/strings/string_view.h"

namespace muster {

// Returns whether `a` comes before `b`. For example, "node2" comes before "node10".
bool NaturalLess(absl::string_view a, absl::string_view b);

}  // namespace muster
