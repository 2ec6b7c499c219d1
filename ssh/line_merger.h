// Merges the output of several hosts into one stream, so that no line holds the text of two.
//
// An unfinished line is held back, unless it has a carriage return, as a progress bar does. This is
// pure code. The Console owns one for each file that it writes.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace muster::ssh {

class LineMerger {
 public:
  // Each of these returns the bytes to write now.
  std::string Add(size_t host, absl::string_view bytes);
  // The host has no more output.
  std::string End(size_t host);
  // Ends an unfinished line that has been written, so that a message can follow.
  std::string StartLine();

 private:
  std::string Emit(size_t host, std::string bytes);

  std::map<size_t, std::string> held_;
  // The host whose unfinished line was written last, and whether that is a progress bar.
  std::optional<size_t> open_host_;
  bool is_open_line_redrawn_ = false;
};

}  // namespace muster::ssh
