// The log of a long-running store, on stderr.
#pragma once

#include <string>

namespace muster {

// Writes one time-stamped line. Thread-safe. `text` must already be printable.
void WriteLog(bool is_warning, const std::string& text);

}  // namespace muster
