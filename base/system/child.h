// A child process that is started by exec, and is never left behind.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace muster {

// Changes to the environment that a child inherits. A variable without a value is removed.
using EnvironmentChanges = std::map<std::string, std::optional<std::string>>;

struct ChildOptions {
  // The first is the program, which is looked up on PATH unless it holds a slash.
  std::vector<std::string> arguments;
  EnvironmentChanges environment = {};
  // From the child's descriptors to the parent's. Those that are not named close on exec as usual.
  std::map<int, int> descriptors = {};
};

class Child {
 public:
  // The child leads a session of its own, so a terminal's signals do not reach it. It is killed
  // when the calling thread ends. If this process ignores SIGCHLD, it stops doing so.
  static absl::StatusOr<Child> Start(const ChildOptions& options);

  Child(Child&& other) noexcept;
  Child& operator=(Child&& other) = delete;
  // Kills the child if it still runs.
  ~Child();

  pid_t pid() const { return pid_; }
  // Leaves it to the caller to reap the child.
  pid_t Release() { return std::exchange(pid_, 0); }
  // waitpid()'s status, if the child has ended by `deadline`. A process that is stuck in a driver
  // can outlive even SIGKILL, so there is no wait without one.
  std::optional<int> Wait(absl::Time deadline);
  // Signals the child's process group.
  void Signal(int signal) const;

 private:
  explicit Child(pid_t pid) : pid_(pid) {}

  pid_t pid_;
  std::optional<int> status_;
};

// "exited with code 7", "was killed by SIGKILL (...)".
std::string DescribeExit(int wait_status);

// "SIGTERM".
std::string SignalName(int signal);

// The path of the running executable.
std::string OwnExecutable();

}  // namespace muster
