// Marks an error as a fault of what is installed or configured, and not of the hardware. The mark
// is the status code kUnimplemented. The functions are pure, so any thread may call them.
#pragma once

#include <string>
#include <utility>

#include "base/error.h"

namespace muster::gpu {

inline Error SoftwareFault(std::string headline) {
  return {absl::StatusCode::kUnimplemented, std::move(headline)};
}

inline bool IsSoftwareFault(const absl::Status& status) { return absl::IsUnimplemented(status); }

}  // namespace muster::gpu
