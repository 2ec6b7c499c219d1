// Finds the addresses of the interpreter's symbols in another process, from /proc/PID/maps and the
// dynamic symbol tables of its executable and its libpython. The files may be corrupt.
//
// The function keeps no state, so any thread may call it.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "absl/status/statusor.h"

namespace muster::launcher {

// The address of a symbol that the interpreter lacks is zero.
struct PythonSymbols {
  uint64_t initialize = 0;  // Py_Initialize, which every version has.
  uint64_t runtime = 0;     // _PyRuntime
  uint64_t code_type = 0;   // PyCode_Type
  uint64_t bytes_type = 0;  // PyBytes_Type
  uint64_t version = 0;     // Py_Version, which is new in 3.11.
  // Functions that are new in these versions, and so tell the versions before 3.11 apart.
  uint64_t new_in_3_9 = 0;
  uint64_t new_in_3_10 = 0;
};

// Fails with kNotFound if the process is gone or has no Python interpreter.
absl::StatusOr<PythonSymbols> FindPythonSymbols(pid_t pid);

// Returns the error for users when reading a process has failed with this errno value.
absl::Status UnreadableProcess(int os_error);

}  // namespace muster::launcher
