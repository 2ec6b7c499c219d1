// Writes lines to stderr from a thread of its own, so that a log that blocks, such as a pipe that
// nobody reads, holds up nothing else. A line that finds the queue full, or that stderr refuses, is
// dropped. The log says how many were once it takes lines again.
//
// The queue lasts as long as the process, and its thread starts with the first line. Any thread may
// call these functions.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/time/time.h"

namespace muster {

// `line` ends with a line break.
void QueueLogLine(std::string line);

// Waits until the queue is empty, but no longer than `timeout`, and not at all if stderr has
// already kept one line waiting for that long.
void FlushLog(absl::Duration timeout = absl::Seconds(2));

// How long a command that has ended waits for a stderr that takes nothing. It leaves time for a
// pager or a busy log collector to come back for the last error.
inline constexpr absl::Duration kLastErrorTime = absl::Seconds(30);

// Waits until the queue is empty. It returns false instead once stderr has kept one line waiting
// for the limit that LimitLogWaits() has set. Until that is called there is no limit, so only a
// thread that holds up none of this process's work may wait.
bool AwaitLog();
// Sets that limit, which counts from now at the earliest, unless it is already as low.
void LimitLogWaits(absl::Duration limit);

// Makes WriteToLog() use the queue. A program that calls this must call FlushLog() before it exits,
// so the client library leaves it alone.
void QueueAllMessages();
// Writes `text` to stderr, directly or through the queue. In the latter case it waits a moment if
// stderr has room, so that the text normally stays ahead of what is then written to stdout.
void WriteToLog(std::string text);

// Sets the function that turns the warning about dropped lines into a line of the log. By default
// that line starts with "warning:".
void SetLogWarningFormat(std::function<std::string(std::string text)> format);

// Counts a line that another queue in front of stderr has dropped, and will itself report.
void CountDroppedLogLine();
// Returns how many lines this process has dropped.
uint64_t DroppedLogLines();

// While this exists, the messages of console.h go through the queue. There may be only one.
class QueuedConsole {
 public:
  QueuedConsole();
  QueuedConsole(const QueuedConsole&) = delete;
  QueuedConsole& operator=(const QueuedConsole&) = delete;
  // Calls FlushLog().
  ~QueuedConsole();
};

}  // namespace muster
