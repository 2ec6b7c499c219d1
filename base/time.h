// The clock that deadlines are measured on, and durations as people type and read them.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace muster {

// The wall clock as it was when the process started, advanced by the monotonic clock. So it can be
// shown to people, yet setting the system's time moves no deadline. Do not mix it with absl::Now().
absl::Time Now();

// The time left until `deadline`, never below zero.
absl::Duration Until(absl::Time deadline);

// Reads "90" (seconds), "1.5", "500ms", "5m", "2 minutes", "1h30m", "1d" and "01:30:00".
absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text);

// Rounded for reading: "350us", "12ms", "1.5s", "60s", "5m", "3h20m", "2d".
std::string DescribeDuration(absl::Duration duration);

// "10:31:07 UTC".
std::string FormatClock(absl::Time time);

}  // namespace muster
