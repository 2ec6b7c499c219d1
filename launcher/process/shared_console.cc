#include "launcher/process/shared_console.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/file_io.h"
#include "base/log_queue.h"

namespace muster::launcher {
namespace {

// Another thread does the writing, so that this one can give up when the job is over.
void WriteToStderr(std::string text) {
  if (text.empty()) return;
  QueueLogLine(std::move(text));
  AwaitLog();
}

// Output that goes where stdout does may hold results, so it is never given up.
bool WriteWorkersText(int fd, const std::string& text) {
  if (fd == STDOUT_FILENO || HasOneConsole()) return WriteAll(fd, text);
  WriteToStderr(text);
  return true;
}

}  // namespace

bool HasOneConsole() {
  static const bool is_same = IsSameFile(STDOUT_FILENO, STDERR_FILENO);
  return is_same;
}

SharedConsole& SharedConsole::Of(int fd) {
  static auto& consoles = *new std::array<SharedConsole, 2>;
  return consoles.at(fd == STDOUT_FILENO && !HasOneConsole() ? 1 : 0);
}

bool SharedConsole::WriteOutput(int fd, const void* writer,
                                const std::optional<std::string>& prefix, absl::string_view bytes) {
  if (bytes.empty()) return true;
  const std::lock_guard lock(mutex_);
  std::string text;
  if (last_byte_ != '\n' && writer != writer_ && (prefix || had_prefix_)) text = last_byte_ = '\n';
  writer_ = writer;
  had_prefix_ = prefix.has_value();
  if (!prefix) {
    absl::StrAppend(&text, bytes);
    last_byte_ = bytes.back();
    if (WriteWorkersText(fd, text)) return true;
    if (errno != EPIPE) lost_output_error_ = errno;
    return false;
  }
  for (const char byte : bytes) {
    const bool starts_line = last_byte_ == '\n' || (last_byte_ == '\r' && byte != '\n');
    if (starts_line && byte != '\r') text += *prefix;
    text += last_byte_ = byte;
  }
  return WriteWorkersText(fd, text);
}

void SharedConsole::EndLine(int fd, const void* writer) {
  const std::lock_guard lock(mutex_);
  if (writer == writer_ && std::exchange(last_byte_, '\n') != '\n') WriteWorkersText(fd, "\n");
}

void SharedConsole::WriteMessage(absl::string_view lines) {
  const std::lock_guard lock(mutex_);
  WriteToStderr(absl::StrCat(std::exchange(last_byte_, '\n') == '\n' ? "" : "\n", lines));
}

}  // namespace muster::launcher
