// The shared library of getenv_log/, which is carried inside the executable. Any thread may read
// it.
#pragma once

#include "absl/strings/string_view.h"

namespace muster::launcher {

absl::string_view GetenvLogBytes();

}  // namespace muster::launcher
