// Writes the log of `muster serve` to stderr, as text or as JSON. Lines go through
// base/log_queue.h, so no caller waits for stderr.
//
// The settings last as long as the process, and any thread may write to the log.
#pragma once

#include "server/core/common/event.h"

namespace muster {

enum class LogFormat { kText, kJson };

// Makes gRPC's lines, and the warning about dropped lines, events of the log in that format. Call
// it before gRPC starts.
void StartLog(LogFormat format);

// Writes `event` as one line that starts with the time.
void WriteLog(LogFormat format, const core::Event& event);

}  // namespace muster
