#include "ssh/console.h"

#include <unistd.h>

#include "base/console.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/time.h"

namespace muster::ssh {
namespace {

// How long the console may hold up a command that has been told to stop.
constexpr absl::Duration kDrainTimeAfterSignal = absl::Seconds(2);
constexpr absl::Duration kDrainPollInterval = absl::Milliseconds(50);

}  // namespace

Console::Console()
    : is_one_file_(IsSameFile(STDOUT_FILENO, STDERR_FILENO)),
      files_{{{STDOUT_FILENO, {}, {}}, {STDERR_FILENO, {}, {}}}} {
  SetConsoleSink([this](const std::string& message) {
    File& file = FileOf(STDERR_FILENO);
    file.thread.Post([text = file.lines.StartLine() + message] { WriteAll(STDERR_FILENO, text); });
  });
}

Console::~Console() { SetConsoleSink(nullptr); }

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

void Console::Drain(const launcher::Signals& signals, const absl::Status& result) {
  // The command's error may follow, and must start a line.
  File& errors = FileOf(STDERR_FILENO);
  errors.thread.Post([text = errors.lines.StartLine()] { WriteAll(STDERR_FILENO, text); });
  absl::Time give_up_at = absl::InfiniteFuture();
  for (File& file : files_) {
    while (!file.thread.AwaitIdle(kDrainPollInterval)) {
      if (signals.stopped_by() != 0)
        give_up_at = std::min(give_up_at, Now() + kDrainTimeAfterSignal);
      if (Now() < give_up_at) continue;
      if (!result.ok()) PrintError(result);
      errors.thread.AwaitIdle(kDrainTimeAfterSignal);
      _exit(ExitCode(result));
    }
  }
}

Console::File& Console::FileOf(int stream) {
  return files_.at(stream == STDOUT_FILENO || is_one_file_ ? 0 : 1);
}

}  // namespace muster::ssh
