#include "base/console.h"

#include <unistd.h>

#include <mutex>

#include "absl/strings/str_cat.h"
#include "base/environment_variables.h"
#include "base/log_queue.h"

namespace muster {
namespace {

struct Sink {
  std::mutex mutex;
  std::function<void(std::string)> take;
  std::function<void(absl::string_view, absl::string_view)> relay;
};

Sink& TheSink() {
  static Sink& sink = *new Sink;
  return sink;
}

void Print(Colour colour, absl::string_view label, absl::string_view text) {
  std::string message =
      absl::StrCat(label.empty() ? "" : Paint(STDERR_FILENO, colour, label) + " ", text, "\n");
  {
    const std::lock_guard lock(TheSink().mutex);
    if (TheSink().relay) return TheSink().relay(label, text);
    if (TheSink().take) return TheSink().take(std::move(message));
  }
  WriteToLog(std::move(message));
}

}  // namespace

void SetConsoleSink(std::function<void(std::string)> sink) {
  const std::lock_guard lock(TheSink().mutex);
  TheSink().take = std::move(sink);
}

void SetConsoleRelay(std::function<void(absl::string_view, absl::string_view)> relay) {
  const std::lock_guard lock(TheSink().mutex);
  TheSink().relay = std::move(relay);
}

bool IsScreen(int fd) { return isatty(fd) != 0 && Env("TERM") != "dumb"; }

std::string Paint(int fd, Colour colour, absl::string_view text) {
  if (!IsScreen(fd) || Env("NO_COLOR")) return std::string(text);
  return absl::StrCat("\x1b[1;", static_cast<int>(colour), "m", text, "\x1b[0m");
}

void PrintError(const absl::Status& status) { Print(Colour::kRed, "error:", status.message()); }
void PrintWarning(absl::string_view text) { Print(Colour::kYellow, "warning:", text); }
void PrintWaiting(absl::string_view text) { Print(Colour::kYellow, "waiting:", text); }
void PrintInfo(absl::string_view text) { Print(Colour::kCyan, "muster:", text); }
void PrintReport(absl::string_view text) { Print(Colour::kCyan, "", text); }

}  // namespace muster
