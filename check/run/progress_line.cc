#include "check/run/progress_line.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/log_queue.h"
#include "base/time.h"

namespace muster::check {

ProgressLine::ProgressLine(absl::Time started)
    : started_(started), on_terminal_(IsScreen(STDERR_FILENO)) {}

void ProgressLine::Show(const std::string& text) const {
  if (!on_terminal_) return;
  WriteToLog(text.empty() ? "\x1b[K"
                          : absl::StrCat("\x1b[Kchecking, ", absl::ToInt64Seconds(Now() - started_),
                                         "s: ", text, "\r"));
}

void ProgressLine::Announce(const std::string& text, const std::string& log_line) const {
  if (!on_terminal_) PrintInfo(log_line);
  Show(text);
}

}  // namespace muster::check
