#include "launcher/python_stack/python_layout.h"

#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"

namespace muster::launcher {
namespace {

constexpr int kOldestMinor = 9;
constexpr int kNewestMinor = 15;

// Up to 3.12, a number is the field's offset. From 3.13, _PyRuntime starts with a _Py_DebugOffsets
// that lists the offsets, and a number is the position of the field's entry in that list. Each was
// printed by offsetof() or sizeof in a program built with Py_BUILD_CORE against that version's
// headers. A field that a version lacks has zero.
constexpr struct {
  uint64_t PythonLayout::*field;
  uint16_t by_version[kNewestMinor - kOldestMinor + 1];
} kLayoutTable[] = {
    // clang-format off
    //                                     3.9 3.10 3.11 3.12 3.13 3.14 3.15
    {&PythonLayout::runtime_interpreters, { 32,  32,  40,  40,  40,  40,  40}},
    {&PythonLayout::interpreter_next,     {  0,   0,   0,   0,  64,  64,  64}},
    {&PythonLayout::interpreter_threads,  {  8,   8,  16,  72,  72,  72,  72}},
    {&PythonLayout::thread_next,          {  8,   8,   8,   8, 168, 192, 192}},
    {&PythonLayout::thread_frame,         { 24,  24,  56,  56, 184, 208, 208}},
    {&PythonLayout::cframe_frame,         {  0,   0,   8,   0,   0,   0,   0}},
    {&PythonLayout::frame_previous,       { 24,  24,  48,   8, 232, 256, 320}},
    {&PythonLayout::frame_code,           { 32,  32,  32,   0, 240, 264, 328}},
    {&PythonLayout::frame_instruction,    {104,  96,  56,  56, 248, 272, 336}},
    {&PythonLayout::frame_copy_index,     {  0,   0,   0,   0,   0, 304, 368}},
    {&PythonLayout::frame_state,          {116, 108,  69,  70, 264, 288, 352}},
    {&PythonLayout::code_file,            {104, 104, 112, 112, 280, 320, 384}},
    {&PythonLayout::code_name,            {112, 112, 120, 120, 288, 328, 392}},
    {&PythonLayout::code_first_line,      { 40,  40,  72,  68, 312, 352, 416}},
    {&PythonLayout::code_line_table,      {120, 120, 136, 136, 304, 344, 408}},
    {&PythonLayout::code_instructions,    {  0,   0, 184, 192, 344, 384, 448}},
    {&PythonLayout::code_copies,          {  0,   0,   0,   0,   0, 392, 456}},
    {&PythonLayout::object_type,          {  8,   8,   8,   8, 360, 408, 472}},
    {&PythonLayout::object_size,          { 16,  16,  16,  16, 520, 600, 696}},
    {&PythonLayout::type_flags,           {168, 168, 168, 168, 392, 440, 504}},
    {&PythonLayout::bytes_data,           { 32,  32,  32,  32, 528, 608, 704}},
    {&PythonLayout::string_state,         { 32,  32,  32,  32, 544, 624, 720}},
    {&PythonLayout::string_ascii_data,    { 48,  48,  48,  40, 560, 640, 736}},
    // clang-format on
};

Error UnknownPython(absl::string_view version) {
  return {absl::StatusCode::kUnimplemented,
          absl::StrCat("Python ", version, " is not a version whose stacks muster can read")};
}

}  // namespace

absl::StatusOr<PythonLayout> ReadPythonLayout(ProcessMemory& memory, const PythonSymbols& symbols) {
  if (symbols.runtime == 0 || symbols.new_in_3_9 == 0) return UnknownPython("3.8 or older");
  // These are in the format of sys.hexversion.
  uint64_t version = symbols.new_in_3_10 != 0 ? 0x030a00f0 : 0x030900f0;
  if (symbols.version != 0) version = memory.Value(symbols.version);
  const std::string debug_offsets = memory.Bytes(symbols.runtime, 744);
  if (memory.os_error() != 0) return UnreadableProcess(memory.os_error());

  PythonLayout layout;
  layout.minor = static_cast<int>(version >> 16 & 0xff);
  const std::string name = absl::StrCat(version >> 24, ".", layout.minor);
  if (version >> 24 != 3 || layout.minor < kOldestMinor || layout.minor > kNewestMinor) {
    return UnknownPython(name);
  }
  // The structures can change until the first release candidate.
  if ((version & 0xf0) < 0xc0) return UnknownPython(name + " alpha or beta");
  const bool listed = layout.minor >= 13;
  if (listed && !absl::StartsWith(debug_offsets, "xdebugpy")) return UnknownPython(name);

  for (const auto& [field, by_version] : kLayoutTable) {
    const uint64_t number = by_version[layout.minor - kOldestMinor];
    layout.*field = listed && number != 0 ? ValueAt(debug_offsets, number) : number;
    if (layout.*field > 1 << 16) return UnknownPython(name);
  }
  // This is sizeof(PyCompactUnicodeObject).
  layout.string_data = layout.string_ascii_data + (layout.minor >= 12 ? 16 : 24);
  const bool free_threaded = listed && ValueAt(debug_offsets, 16) != 0;
  if (free_threaded && layout.minor >= 14) {
    layout.copies_instructions = true;
    layout.string_kind_shift = 8;
  }
  return layout;
}

}  // namespace muster::launcher
