#include "base/text.h"

#include <sys/random.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/error.h"

namespace muster {
namespace {

constexpr size_t kQuotedBytesMax = 120;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// Returns the length of the character that starts `bytes`, or 0 if that is not valid UTF-8.
//
// No library that we link has a public decoder: Protobuf's validator is in its `internal` namespace
// and gives no code points, which Printable() needs, and mbrtoc32() depends on the locale.
size_t DecodeUtf8(absl::string_view bytes, uint32_t& code_point) {
  constexpr std::array<uint32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(bytes[0]);
  code_point = lead;
  if (lead < 0x80) return 1;
  if (lead < 0xc0 || lead >= 0xf8) return 0;
  const size_t length = lead >= 0xf0 ? 4 : (lead >= 0xe0 ? 3 : 2);
  if (bytes.size() < length) return 0;
  code_point &= 0x7fU >> length;
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(bytes[i]);
    if ((next & 0xc0U) != 0x80) return 0;
    code_point = (code_point << 6U) | (next & 0x3fU);
  }
  const bool surrogate = code_point >= 0xd800 && code_point <= 0xdfff;
  return code_point < kSmallest[length] || code_point > 0x10ffff || surrogate ? 0 : length;
}

// Control characters, line separators, and the marks that reverse the direction of text.
bool IsUnsafe(uint32_t c) {
  return c < 0x20 || (c >= 0x7f && c <= 0x9f) || (c >= 0x2028 && c <= 0x202e) ||
         (c >= 0x2066 && c <= 0x2069);
}

// Removes the digits that start `text`, and returns them without leading zeros.
absl::string_view TakeNumber(absl::string_view& text) {
  absl::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  return digits;
}

}  // namespace

bool IsUtf8(absl::string_view bytes) {
  uint32_t code_point = 0;
  while (!bytes.empty()) {
    const size_t length = DecodeUtf8(bytes, code_point);
    if (length == 0) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

std::string Printable(absl::string_view bytes) {
  std::string text;
  uint32_t code_point = 0;
  while (!bytes.empty()) {
    size_t length = DecodeUtf8(bytes, code_point);
    if (length > 0 && !IsUnsafe(code_point)) {
      text.append(bytes.data(), length);
    } else {
      length = 1;
      if (bytes[0] == '\n') {
        text += "\\n";
      } else if (bytes[0] == '\t') {
        text += "\\t";
      } else {
        absl::StrAppendFormat(&text, "\\x%02x", static_cast<unsigned char>(bytes[0]));
      }
    }
    bytes.remove_prefix(length);
  }
  return text;
}

std::string Quoted(absl::string_view bytes) {
  return absl::StrCat("`", Printable(bytes.substr(0, kQuotedBytesMax)),
                      bytes.size() > kQuotedBytesMax ? "...`" : "`");
}

std::string ShellWord(absl::string_view text) {
  const bool plain = !text.empty() && std::all_of(text.begin(), text.end(), [](char c) {
    return absl::ascii_isalnum(static_cast<unsigned char>(c)) ||
           absl::string_view("_-.,:/=@%+").find(c) != absl::string_view::npos;
  });
  if (plain) return std::string(text);
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "'\\''"}}), "'");
}

std::string Count(uint64_t count, absl::string_view singular, absl::string_view plural) {
  if (count == 1) return absl::StrCat("1 ", singular);
  return plural.empty() ? absl::StrCat(count, " ", singular, "s")
                        : absl::StrCat(count, " ", plural);
}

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

absl::StatusOr<int64_t> ParseInteger(absl::string_view text, absl::string_view source, int64_t min,
                                     int64_t max) {
  int64_t number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= min && number <= max) return number;
  return UsageError(absl::StrCat(source, " must be a whole number from ", min, " to ", max,
                                 ", not ", Quoted(text)))
      .About(source);
}

// strverscmp() takes digits with a leading zero for a fraction, so it puts "gpu-09" before "gpu-8",
// and "n010" before "n09". Host names are often padded so, and their order decides node ranks.
bool NaturalLess(absl::string_view a, absl::string_view b) {
  absl::string_view left = a;
  absl::string_view right = b;
  while (!left.empty() && !right.empty()) {
    if (IsDigit(left[0]) && IsDigit(right[0])) {
      const absl::string_view x = TakeNumber(left);
      const absl::string_view y = TakeNumber(right);
      if (x != y) return x.size() != y.size() ? x.size() < y.size() : x < y;
    } else if (left[0] != right[0]) {
      return static_cast<unsigned char>(left[0]) < static_cast<unsigned char>(right[0]);
    } else {
      left.remove_prefix(1);
      right.remove_prefix(1);
    }
  }
  return left.size() != right.size() ? left.empty() : a < b;
}

// The bytes come straight from the kernel. OpenSSL's RAND_bytes() follows OPENSSL_CONF, which may
// ask for a FIPS module that a static executable cannot load, and absl::BitGen is unfit for
// secrets.
std::string RandomHex(size_t count) {
  std::string text(count, '\0');
  for (size_t filled = 0; filled < count;) {
    const ssize_t got = getrandom(&text[filled], count - filled, 0);
    if (got < 0 && errno != EINTR) std::abort();  // Only kernels before 3.17 lack the call.
    if (got > 0) filled += static_cast<size_t>(got);
  }
  for (char& c : text) c = "0123456789abcdef"[static_cast<unsigned char>(c) % 16];
  return text;
}

// Nodes that run different releases derive their job's port from this, so the formula cannot be
// exchanged for a library's. absl::Hash and std::hash do not promise a stable value in any case.
uint32_t HashOfName(absl::string_view name, uint32_t count) {
  uint64_t hash = 0;
  for (const char c : name) hash = (hash * 131 + static_cast<unsigned char>(c)) % count;
  return static_cast<uint32_t>(hash);
}

}  // namespace muster
