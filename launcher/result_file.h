// The file of `muster run --result`, which tells a batch script how the job ended. docs/healing.md
// describes its JSON. The command calls these functions on its main thread.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "launcher/agent/actions.h"

namespace muster::launcher {

// Returns whether the file is a regular one that holds a result.
bool HoldsResult(const std::string& path);
// Removes an earlier run's result, so that a launcher that is killed leaves none. It fails if the
// file holds anything else, or cannot be written.
absl::Status ClearResultFile(const std::string& path);
absl::Status WriteResultFile(const std::string& path, const Exit& exit);

}  // namespace muster::launcher
