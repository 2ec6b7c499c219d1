#include "launcher/python_stack/line_table.h"

#include <cstddef>
#include <utility>

namespace muster::launcher {
namespace {

// In 3.9, each pair of bytes is the distance to the next change of line, and the change.
int64_t LineIn39(absl::string_view table, int64_t line, int64_t offset) {
  for (size_t at = 0; at + 1 < table.size(); at += 2) {
    offset -= static_cast<uint8_t>(table[at]);
    if (offset < 0) break;
    line += static_cast<int8_t>(table[at + 1]);
  }
  return line;
}

// In 3.10, each pair of bytes is the length of a run of instructions, and the change of line at its
// start. A change of -128 means that the run has no line.
int64_t LineIn310(absl::string_view table, int64_t line, int64_t offset) {
  for (size_t at = 0; at + 1 < table.size(); at += 2) {
    const auto change = static_cast<int8_t>(table[at + 1]);
    if (change != -128) line += change;
    offset -= static_cast<uint8_t>(table[at]);
    if (offset < 0) return change == -128 ? 0 : line;
  }
  return 0;
}

// Each byte holds six bits, lowest first, and bit 6 says that more follow. The number's lowest bit
// is its sign.
int64_t SignedVarint(absl::string_view bytes) {
  int64_t value = 0;
  for (size_t at = 0; at < bytes.size() && at < 6; ++at) {
    value |= int64_t{bytes[at] & 63} << (6 * at);
    if ((bytes[at] & 64) == 0) break;
  }
  return (value & 1) != 0 ? -(value >> 1) : value >> 1;
}

// From 3.11, each run of instructions has an entry, in which only the first byte has bit 7 set. Its
// bits 0-2 are the number of two-byte units less one, and bits 3-6 are the form of the entry. Forms
// 0-9 keep the line, 10-12 add 0-2 to it, 13 and 14 add the number that follows, and 15 has none.
int64_t LineIn311(absl::string_view table, int64_t line, int64_t offset) {
  for (size_t at = 0; at < table.size(); ++at) {
    const auto head = static_cast<uint8_t>(table[at]);
    if (head < 128) continue;
    const int form = head >> 3 & 15;
    if (form >= 10 && form <= 12) line += form - 10;
    if (form == 13 || form == 14) line += SignedVarint(table.substr(at + 1));
    offset -= 2 * ((head & 7) + 1);
    if (offset < 0) return form == 15 ? 0 : line;
  }
  return 0;
}

}  // namespace

int LineOfInstruction(int minor, absl::string_view table, int first_line, int64_t offset) {
  const auto decode = minor == 9 ? LineIn39 : minor == 10 ? LineIn310 : LineIn311;
  const int64_t line = offset < 0 ? first_line : decode(table, first_line, offset);
  return line > 0 && std::in_range<int>(line) ? static_cast<int>(line) : 0;
}

}  // namespace muster::launcher
