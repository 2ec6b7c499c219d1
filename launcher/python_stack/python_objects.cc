#include "launcher/python_stack/python_objects.h"

#include <algorithm>
#include <utility>

#include "launcher/python_stack/line_table.h"

namespace muster::launcher {
namespace {

constexpr uint64_t kPythonStringBytesMax = 512;
// This is enough for a function of some tens of thousands of lines.
constexpr uint64_t kLineTableBytesMax = 1 << 20;
// Py_TPFLAGS_UNICODE_SUBCLASS, which `str` and its subclasses have.
constexpr uint64_t kStringTypeFlag = 1 << 28;

// A surrogate, which Python uses for an undecodable byte in a file name, becomes U+FFFD.
std::string CharacterAsUtf8(uint32_t character) {
  if (character < 0x80) return {static_cast<char>(character)};
  if (character > 0x10ffff || (character >= 0xd800 && character < 0xe000)) character = 0xfffd;
  const size_t size = character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
  std::string bytes(size, 0);
  for (size_t at = size - 1; at > 0; --at, character >>= 6) {
    bytes[at] = static_cast<char>(0x80 | (character & 63));
  }
  bytes[0] = static_cast<char>(0xff00U >> size | character);
  return bytes;
}

}  // namespace

bool PythonObjects::IsCode(uint64_t object) const {
  return memory.Value(object + layout.object_type) == symbols.code_type;
}

std::optional<PythonFrame> PythonObjects::Describe(const CodePosition& position) const {
  if (!IsCode(position.code)) return std::nullopt;
  const std::string code = memory.Bytes(
      position.code, 8 + std::max({layout.code_file, layout.code_name, layout.code_first_line,
                                   layout.code_line_table, layout.code_copies}));
  int64_t offset = 0;
  if (layout.minor <= 10) {
    offset = int64_t{static_cast<int32_t>(position.instruction)} * (layout.minor == 9 ? 1 : 2);
  } else {
    uint64_t start = position.code + layout.code_instructions;
    if (position.copy_index != 0) {
      // The copies' addresses follow their count.
      start =
          memory.Value(ValueAt(code, layout.code_copies) + 8 + uint64_t{8} * position.copy_index);
    }
    offset = static_cast<int64_t>(position.instruction - start);
    if (offset < -2 || offset / 2 >= ValueAt<int64_t>(code, layout.object_size)) {
      return std::nullopt;
    }
  }

  const uint64_t table = ValueAt(code, layout.code_line_table);
  const std::string header = memory.Bytes(table, layout.bytes_data);
  if (ValueAt(header, layout.object_type) != symbols.bytes_type) return std::nullopt;
  const uint64_t size = std::min(ValueAt(header, layout.object_size), kLineTableBytesMax);
  const std::string lines = memory.Bytes(table + layout.bytes_data, size);
  auto file = String(ValueAt(code, layout.code_file));
  auto function = String(ValueAt(code, layout.code_name));
  if (!file || !function || lines.size() != size) return std::nullopt;
  const int first_line = ValueAt<int32_t>(code, layout.code_first_line);
  return PythonFrame{*std::move(file), LineOfInstruction(layout.minor, lines, first_line, offset),
                     *std::move(function)};
}

std::optional<std::string> PythonObjects::String(uint64_t object) const {
  const std::string header = memory.Bytes(object, layout.string_ascii_data);
  const uint64_t flags = memory.Value(ValueAt(header, layout.object_type) + layout.type_flags);
  const uint32_t state = ValueAt<uint32_t>(header, layout.string_state) >> layout.string_kind_shift;
  const uint64_t width = state & 7;
  const bool compact = (state & 8) != 0;
  const bool ascii = (state & 16) != 0;
  if ((flags & kStringTypeFlag) == 0 || (width != 1 && width != 2 && width != 4)) {
    return std::nullopt;
  }
  uint64_t data = object + (compact && ascii ? layout.string_ascii_data : layout.string_data);
  if (!compact) data = memory.Value(data);
  // A string has its length where other objects have their size.
  const uint64_t length = std::min(ValueAt(header, layout.object_size), kPythonStringBytesMax);
  const std::string units = memory.Bytes(data, length * width);
  if (units.size() != length * width) return std::nullopt;
  std::string text;
  for (size_t at = 0; at < units.size(); at += width) {
    const std::string character = CharacterAsUtf8(width == 1   ? ValueAt<uint8_t>(units, at)
                                                  : width == 2 ? ValueAt<uint16_t>(units, at)
                                                               : ValueAt<uint32_t>(units, at));
    if (text.size() + character.size() > kPythonStringBytesMax) break;
    text += character;
  }
  return text;
}

}  // namespace muster::launcher
