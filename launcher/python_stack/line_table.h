// Decodes the tables in which CPython records the source line of each instruction.
//
// The function is pure, so any thread may call it.
#pragma once

#include <cstdint>

#include "absl/strings/string_view.h"

namespace muster::launcher {

// Returns the line of the instruction `offset` bytes into a function of Python 3.`minor`, or zero
// if it has none. A negative offset means that the function has not started. `table` may hold any
// bytes.
int LineOfInstruction(int minor, absl::string_view table, int first_line, int64_t offset);

}  // namespace muster::launcher
