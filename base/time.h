// The clock on which deadlines are measured, and the parsing and formatting of durations and times.
//
// Any thread may call these functions.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace muster {

// Returns the wall-clock time of this process's first call, advanced by the monotonic clock. It can
// be shown to people, yet setting the system's time moves no deadline. Do not mix it with
// absl::Now().
absl::Time Now();

// Returns the time left until `deadline`, or zero if that has passed.
absl::Duration Until(absl::Time deadline);

// Parses a duration such as "90" (seconds), "1.5", "500ms", "5m", "2 minutes", "1h30m", "1d" or
// "01:30:00". One that is longer than kTimeoutMax is refused.
absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text);

// Returns a rounded duration, such as "350us", "12ms", "1.5s", "60s", "5m", "3h20m" or "2d".
std::string DescribeDuration(absl::Duration duration);

// Returns the time of day, such as "10:31:07 UTC".
std::string FormatClock(absl::Time time);

}  // namespace muster
