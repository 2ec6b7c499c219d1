// Usage: print_python_stacks PID [COUNT]
//
// Reads the Python stacks of a process COUNT times, once by default. Each read prints `main` or
// `thread` for each thread, a line "FILE<tab>LINE<tab>FUNCTION" for each of its frames, and then an
// empty line. A read that fails prints "CODE: HEADLINE" in place of the threads.
#include <iostream>

#include "absl/strings/numbers.h"
#include "base/error.h"
#include "launcher/python_stack/python_stack.h"

int main(int argc, char** argv) {
  pid_t pid = 0;
  int count = 1;
  if (argc < 2 || !absl::SimpleAtoi(argv[1], &pid) ||
      (argc > 2 && !absl::SimpleAtoi(argv[2], &count))) {
    std::cerr << "usage: print_python_stacks PID [COUNT]\n";
    return 2;
  }
  for (int i = 0; i < count; ++i) {
    const auto threads = muster::launcher::ReadPythonStacks(pid);
    if (!threads.ok()) {
      std::cout << absl::StatusCodeToString(threads.status().code()) << ": "
                << muster::Error(threads.status()).headline() << "\n\n";
      continue;
    }
    for (const auto& thread : *threads) {
      std::cout << (thread.is_main ? "main\n" : "thread\n");
      for (const auto& frame : thread.frames) {
        std::cout << frame.file << '\t' << frame.line << '\t' << frame.function << '\n';
      }
    }
    std::cout << '\n';
  }
  return 0;
}
