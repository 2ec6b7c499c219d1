// Says why a store cannot be reached. It is a plain value, so any thread may use its own copy.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace muster {

struct DialError {
  // The end of the error's headline, such as "connection refused".
  std::string summary;
  std::string note;
  std::string hint;
  // Set if the step, such as a name lookup, is still under way. This is then the error to show if
  // the caller's deadline passes before the step finishes.
  bool tentative = false;
  // Any code other than kUnavailable means that trying again will not help.
  absl::StatusCode code = absl::StatusCode::kUnavailable;
  // The errno value with which connecting failed, or zero if another step failed.
  int connect_error = 0;
};

}  // namespace muster
