#include "base/message_text.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace muster {
namespace {

constexpr size_t kQuotedBytesMax = 120;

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

// Returns whether `c` is a control character, a line separator, or a mark that changes the
// direction of text.
bool IsUnsafe(uint32_t c) {
  return c < 0x20 || (c >= 0x7f && c <= 0x9f) || (c >= 0x2028 && c <= 0x202e) ||
         (c >= 0x2066 && c <= 0x2069);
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

}  // namespace muster
