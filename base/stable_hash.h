// Hashes a name to a number that is the same on every host and in every release. The function is
// pure, so any thread may call it.
#pragma once

#include <cstdint>

#include "absl/strings/string_view.h"

namespace muster {

// Returns a number from 0 to `count` - 1. The hash is not cryptographic.
uint32_t HashOfName(absl::string_view name, uint32_t count);

}  // namespace muster
