// Writes Python files that are compiled into the executable to a private folder under TMPDIR, which
// can then be put on PYTHONPATH. Any thread may call the function.
#pragma once

#include <span>
#include <string>
#include <utility>

#include "absl/status/status.h"

namespace muster::launcher {

// `files` are paths and texts. `folder` is set as soon as it exists, and the caller must remove it,
// even after a failure.
absl::Status WritePythonFolder(const std::string& prefix,
                               std::span<const std::pair<const char*, const char*>> files,
                               std::string& folder);

}  // namespace muster::launcher
