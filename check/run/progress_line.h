// Shows on stderr what the check is doing. RunCheck() owns the object, and only the thread that
// runs the check uses it.
#pragma once

#include <string>

#include "absl/time/time.h"

namespace muster::check {

class ProgressLine {
 public:
  // The line shows the time since `started`.
  explicit ProgressLine(absl::Time started);

  // Redraws the line with `text` if stderr is a terminal, and otherwise does nothing. Empty text
  // clears the line.
  void Show(const std::string& text) const;
  // Like Show(), but if stderr is not a terminal it prints `log_line` instead.
  void Announce(const std::string& text, const std::string& log_line) const;

 private:
  const absl::Time started_;
  const bool on_terminal_;
};

}  // namespace muster::check
