#include "base/byte_size.h"

#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/message_text.h"

namespace muster {

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array<absl::string_view, 5> kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto size = static_cast<double>(bytes);
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return absl::StrCat(absl::StripSuffix(absl::StrFormat("%.1f", size), ".0"), " ", kUnits[unit]);
}

// CLI11's AsSizeValue reads only whole numbers, so it would refuse "1.5 GiB", which FormatBytes()
// prints and users paste back.
absl::StatusOr<uint64_t> ParseBytes(absl::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  const absl::string_view all = lower;
  const absl::string_view digits = all.substr(0, all.find_first_not_of("0123456789."));
  absl::string_view unit = absl::StripAsciiWhitespace(all.substr(digits.size()));
  if (!absl::ConsumeSuffix(&unit, "ib")) absl::ConsumeSuffix(&unit, "b");
  const size_t power = unit.size() == 1 ? absl::string_view("kmgt").find(unit[0]) + 1 : 0;
  double number = 0;
  if (absl::SimpleAtod(digits, &number) && (unit.empty() || power > 0)) {
    number = std::ldexp(number, static_cast<int>(10 * power));
    if (number < 0x1p62) return static_cast<uint64_t>(number);
  }
  return UsageError(absl::StrCat(Quoted(text), " is not a size"))
      .Hint("write it like 4096, 512K, 32M or 1G");
}

}  // namespace muster
