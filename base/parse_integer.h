// Parses an integer that a user gave in a flag or a variable. The function is pure, so any thread
// may call it.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster {

// Returns the number in `text`, or a usage error unless it is a whole number from `min` to `max`
// inclusive. `source` is the name of the flag or variable, for the error.
absl::StatusOr<int64_t> ParseInteger(absl::string_view text, absl::string_view source, int64_t min,
                                     int64_t max);

}  // namespace muster
