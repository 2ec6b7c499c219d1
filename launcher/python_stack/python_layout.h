// Says where a running 64-bit CPython keeps the fields that make up its stacks.
//
// The function keeps no state, so any thread may call it.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "launcher/python_stack/process_memory.h"
#include "launcher/python_stack/python_symbols.h"

namespace muster::launcher {

struct PythonLayout {
  int minor = 0;  // As in 3.MINOR.
  // Free-threaded builds from 3.14 give each thread its own copy of a function's instructions.
  bool copies_instructions = false;
  // The position of the `kind` bits in a string's state. The `compact` and `ascii` bits follow.
  int string_kind_shift = 2;

  // The rest are offsets in bytes. A name starts with the structure that has the field.
  uint64_t runtime_interpreters = 0, interpreter_next = 0, interpreter_threads = 0;
  uint64_t thread_next = 0, thread_frame = 0;
  // In 3.11 and 3.12, `thread_frame` leads to a _PyCFrame, which leads to the frame.
  uint64_t cframe_frame = 0;
  uint64_t frame_previous = 0, frame_code = 0, frame_instruction = 0, frame_copy_index = 0;
  // The field is `f_executing` in 3.9, `f_state` in 3.10 and `owner` from 3.11.
  uint64_t frame_state = 0;
  uint64_t code_file = 0, code_name = 0, code_first_line = 0, code_line_table = 0;
  uint64_t code_instructions = 0, code_copies = 0;
  uint64_t object_type = 0, object_size = 0, type_flags = 0, bytes_data = 0;
  uint64_t string_state = 0, string_ascii_data = 0, string_data = 0;
};

// Fails if the interpreter's version is not one from 3.9 to 3.15.
absl::StatusOr<PythonLayout> ReadPythonLayout(ProcessMemory& memory, const PythonSymbols& symbols);

}  // namespace muster::launcher
