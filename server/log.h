// The log of a long-running store, on stderr.
#pragma once

#include "server/core/common/event.h"

namespace muster {

enum class LogFormat { kText, kJson };

// Writes one time-stamped line. Thread-safe.
void WriteLog(LogFormat format, const core::Event& event);

}  // namespace muster
