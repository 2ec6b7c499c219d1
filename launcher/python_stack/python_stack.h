// Reads the Python stacks of another process from its memory. The process is never attached to,
// signalled or paused, so this works even if it holds the GIL, is stopped, or is a forked child.
// The system allows it where it would allow a debugger, as for a descendant with the same user.
//
// Any thread may call ReadPythonStacks(). It keeps no state between calls.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::launcher {

// The strings are valid UTF-8 of at most 512 bytes. They may contain control characters.
struct PythonFrame {
  std::string file;
  int line = 0;  // Zero if the current instruction belongs to no line.
  std::string function;
};

struct PythonThread {
  bool is_main = false;
  std::vector<PythonFrame> frames;  // The innermost 256 at most, innermost first.
};

// Returns the oldest 64 threads at most, the main thread first. Threads without frames are left
// out, as are those of subinterpreters. If a thread is running Python code, its stack ends at the
// innermost call that lasted for the whole read, and it is left out if no call did.
//
// Fails with kNotFound if the process is gone or is not a Python interpreter. Any other error has
// a headline for users that says why the stacks cannot be read.
absl::StatusOr<std::vector<PythonThread>> ReadPythonStacks(pid_t pid);

}  // namespace muster::launcher
