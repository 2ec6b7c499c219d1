#include "ssh/console.h"

#include <unistd.h>

#include "base/console.h"
#include "base/file_io.h"

namespace muster::ssh {

Console::Console()
    : is_one_file_(IsSameFile(STDOUT_FILENO, STDERR_FILENO)),
      files_{{{STDOUT_FILENO, {}, {}}, {STDERR_FILENO, {}, {}}}} {
  SetConsoleSink([this](const std::string& message) {
    File& file = FileOf(STDERR_FILENO);
    file.thread.Post([text = file.lines.StartLine() + message] { WriteAll(STDERR_FILENO, text); });
  });
}

Console::~Console() {
  SetConsoleSink(nullptr);
  // The command's error may follow.
  File& file = FileOf(STDERR_FILENO);
  file.thread.Post([text = file.lines.StartLine()] { WriteAll(STDERR_FILENO, text); });
}

void Console::Write(size_t host, const Output& output, std::function<void(bool)> on_written) {
  File& file = FileOf(output.stream());
  file.thread.Post([fd = file.fd, bytes = file.lines.Add(host, output.bytes()),
                    on_written = std::move(on_written)] {
    on_written(WriteAll(fd, bytes) || fd != STDOUT_FILENO);
  });
}

void Console::End(size_t host) {
  for (File& file : files_)
    file.thread.Post([fd = file.fd, bytes = file.lines.End(host)] { WriteAll(fd, bytes); });
}

Console::File& Console::FileOf(int stream) {
  return files_.at(stream == STDOUT_FILENO || is_one_file_ ? 0 : 1);
}

}  // namespace muster::ssh
