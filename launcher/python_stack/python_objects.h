// Reads the code objects of another process, and the strings and line tables that they refer to.
// Each object's type is checked before it is used.
//
// A PythonObjects is not thread-safe. What it refers to must outlive it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "launcher/python_stack/process_memory.h"
#include "launcher/python_stack/python_layout.h"
#include "launcher/python_stack/python_stack.h"
#include "launcher/python_stack/python_symbols.h"

namespace muster::launcher {

// The place that a frame has reached.
struct CodePosition {
  uint64_t code = 0;
  // An address from 3.11. Before that, it is the frame's `f_lasti`.
  uint64_t instruction = 0;
  // Which copy of the instructions the frame runs. Zero is the one in the code object.
  uint32_t copy_index = 0;
};

struct PythonObjects {
  bool IsCode(uint64_t object) const;
  // Returns nullopt unless `position` is an instruction of a valid code object.
  std::optional<PythonFrame> Describe(const CodePosition& position) const;
  // Returns the start of a `str` as UTF-8, or nullopt if `object` is not one.
  std::optional<std::string> String(uint64_t object) const;

  ProcessMemory& memory;
  const PythonSymbols& symbols;
  const PythonLayout& layout;
};

}  // namespace muster::launcher
