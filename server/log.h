// Writes the log of `muster serve` to stderr, as text or as JSON.
//
// The loggers last as long as the process, and any thread may write to them.
#pragma once

#include "server/core/common/event.h"

namespace muster {

enum class LogFormat { kText, kJson };

// Writes `event` as one line that starts with the time.
void WriteLog(LogFormat format, const core::Event& event);

}  // namespace muster
