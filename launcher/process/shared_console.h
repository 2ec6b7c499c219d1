// The launcher's stdout or stderr, to which several workers and the launcher itself write. It knows
// whose line is unfinished, as that of a prompt or a progress bar is, so that a line with a prefix
// and a message of the launcher's each start a line of their own.
//
// There is one for each destination, and it lasts as long as the process. Any thread may call it,
// and blocks for as long as the console does. LimitLogWaits() in base/log_queue.h ends that for
// messages, and for output to a stderr that goes elsewhere than stdout.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace muster::launcher {

// Returns whether this process's stdout and stderr are the same file, pipe or terminal.
bool HasOneConsole();

class SharedConsole {
 public:
  // `fd`, here and below, is STDOUT_FILENO or STDERR_FILENO.
  static SharedConsole& Of(int fd);

  // Writes a piece of the stream that `writer` identifies. The prefix goes before each line, and
  // before each redrawing of a line after a carriage return. Output without a prefix is left
  // exactly as it is. Returns false, with errno set, if the write fails.
  bool WriteOutput(int fd, const void* writer, const std::optional<std::string>& prefix,
                   absl::string_view bytes);
  // Ends the last line if it is unfinished and `writer` wrote it.
  void EndLine(int fd, const void* writer);
  // Writes whole lines to stderr, after ending any unfinished line.
  void WriteMessage(absl::string_view lines);
  // Returns the errno of a write of output without a prefix that failed, or zero. A reader that has
  // gone, as `head` does, is no failure. This does not block.
  int lost_output_error() const { return lost_output_error_; }

 private:
  std::mutex mutex_;
  // mutex_ guards these three, which describe the last write.
  const void* writer_ = nullptr;
  bool had_prefix_ = false;
  char last_byte_ = '\n';
  std::atomic<int> lost_output_error_ = 0;
};

}  // namespace muster::launcher
