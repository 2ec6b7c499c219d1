#include "base/time.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"

namespace muster {
namespace {

constexpr absl::string_view kNumberCharacters = "0123456789.";

std::optional<double> SecondsPer(absl::string_view unit) {
  struct Unit {
    absl::string_view spellings;
    double seconds;
  };
  constexpr std::array<Unit, 5> kUnits = {{
      {" ms msec msecs millisecond milliseconds ", 1e-3},
      {" s sec secs second seconds ", 1},
      {" m min mins minute minutes ", 60},
      {" h hr hrs hour hours ", 3600},
      {" d day days ", 86400},
  }};
  if (absl::StrContains(unit, ' ')) return std::nullopt;
  for (const Unit& known : kUnits) {
    if (absl::StrContains(known.spellings, absl::StrCat(" ", unit, " "))) return known.seconds;
  }
  return std::nullopt;
}

std::optional<double> ParseNumber(absl::string_view text) {
  double number = 0;
  if (text.find_first_not_of(kNumberCharacters) != absl::string_view::npos) return std::nullopt;
  return absl::SimpleAtod(text, &number) ? std::optional(number) : std::nullopt;
}

// Parses a bare number of seconds, or MM:SS or HH:MM:SS as Slurm reads them.
std::optional<double> ParseClockSeconds(absl::string_view text) {
  const std::vector<absl::string_view> fields = absl::StrSplit(text, ':');
  if (fields.size() > 3) return std::nullopt;
  double seconds = 0;
  for (const absl::string_view field : fields) {
    const std::optional<double> number = ParseNumber(field);
    if (!number) return std::nullopt;
    seconds = seconds * 60 + *number;
  }
  return seconds;
}

std::optional<double> ParseSeconds(absl::string_view text) {
  if (const std::optional<double> bare = ParseClockSeconds(text)) return bare;
  double seconds = 0;
  do {
    const absl::string_view digits = text.substr(0, text.find_first_not_of(kNumberCharacters));
    text.remove_prefix(digits.size());
    const absl::string_view unit = text.substr(0, text.find_first_of(kNumberCharacters));
    text.remove_prefix(unit.size());
    const std::optional<double> number = ParseNumber(digits);
    const std::optional<double> scale = SecondsPer(absl::StripAsciiWhitespace(unit));
    if (!number || !scale) return std::nullopt;
    seconds += *number * *scale;
  } while (!text.empty());
  return seconds;
}

// Formats a count in two units. For example, 200 minutes become "3h20m", and 180 become "3h".
std::string TwoUnits(int64_t small_units, int64_t per_large, const char* large, const char* small) {
  std::string text = absl::StrCat(small_units / per_large, large);
  if (small_units % per_large != 0) absl::StrAppend(&text, small_units % per_large, small);
  return text;
}

}  // namespace

absl::Time Now() {
  const absl::Duration steady =
      absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
  static const absl::Time kOrigin = absl::Now() - steady;
  return kOrigin + steady;
}

absl::Duration Until(absl::Time deadline) {
  return std::max(deadline - Now(), absl::ZeroDuration());
}

absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text) {
  const std::optional<double> seconds =
      ParseSeconds(absl::AsciiStrToLower(absl::StripAsciiWhitespace(text)));
  if (!seconds) {
    return UsageError(absl::StrCat(Quoted(text), " is not a duration"))
        .Hint("write it like 90 (seconds), 500ms, 5m or 1h30m");
  }
  if (absl::Seconds(*seconds) > kTimeoutMax) {
    return UsageError(
        absl::StrCat(Quoted(text), " is longer than the limit of ", DescribeDuration(kTimeoutMax)));
  }
  return absl::Seconds(*seconds);
}

std::string DescribeDuration(absl::Duration duration) {
  const double seconds = absl::ToDoubleSeconds(duration);
  if (seconds < 0.5e-6) return "0s";
  if (seconds < 0.9995e-3) return absl::StrFormat("%.0fus", seconds * 1e6);
  if (seconds < 0.9995) return absl::StrFormat("%.0fms", seconds * 1e3);
  if (seconds < 10) {
    return absl::StrCat(absl::StripSuffix(absl::StrFormat("%.1f", seconds), ".0"), "s");
  }
  const int64_t whole = std::llround(seconds);
  if (whole < 120) return absl::StrCat(whole, "s");
  if (whole < 3600) return TwoUnits(whole, 60, "m", "s");
  if (whole < int64_t{48} * 3600) return TwoUnits(whole / 60, 60, "h", "m");
  return TwoUnits(whole / 3600, 24, "d", "h");
}

std::string FormatClock(absl::Time time) {
  return absl::FormatTime("%H:%M:%S UTC", time, absl::UTCTimeZone());
}

}  // namespace muster
