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
