// Starts a program as a child process, and makes sure that it does not outlive its owner.
//
// A Child has one owner and is not thread-safe. The thread that starts it must live as long as the
// child should. Any thread may call the other functions.
#pragma once

#include <sys/types.h>

#include <cstdint>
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

// Returns the NAME=VALUE entries of this process, or of `entries`, after `changes`.
std::vector<std::string> ChangeEnvironment(const EnvironmentChanges& changes);
std::vector<std::string> ChangeEnvironment(const EnvironmentChanges& changes,
                                           std::vector<std::string> entries);

struct ChildOptions {
  // The program and its arguments. The program is looked up on PATH unless its name has a slash.
  std::vector<std::string> arguments;
  EnvironmentChanges environment = {};
  // Maps a descriptor number in the child to the parent's descriptor that it should be a copy of.
  // Other descriptors are closed on exec or inherited, as usual.
  std::map<int, int> descriptors = {};
  // The child's soft limit on open files. Zero means this process's.
  uint64_t file_limit = 0;
};

class Child {
 public:
  // Starts the child as the leader of a new session, so that a terminal's signals do not reach it.
  // The kernel kills it when the calling thread ends. If this process ignores SIGCHLD, it stops
  // doing so.
  static absl::StatusOr<Child> Start(const ChildOptions& options);

  // Takes charge of a session's leader that is, or is about to become, a child of this process.
  static Child Adopt(pid_t pid) { return Child(pid); }

  Child(Child&& other) noexcept;
  Child& operator=(Child&& other) = delete;
  // Kills the child if it still runs.
  ~Child();

  pid_t pid() const { return pid_; }
  // Gives up ownership and returns the pid. The caller must then reap the child.
  pid_t Release() { return std::exchange(pid_, 0); }
  // Returns waitpid()'s status, or nullopt if the child has not ended by `deadline`. A deadline is
  // required because a process that is stuck in a driver can survive even SIGKILL.
  std::optional<int> Wait(absl::Time deadline);
  // Sends `signal` to the child's process group, unless Wait() has already reaped the child.
  void Signal(int signal) const;

 private:
  explicit Child(pid_t pid) : pid_(pid) {}

  pid_t pid_;
  std::optional<int> status_;
};

// Describes waitpid()'s status, as in "exited with code 7" or "was killed by SIGKILL (...)".
std::string DescribeExit(int wait_status);

// Returns a signal's name, such as "SIGTERM".
std::string SignalName(int signal);

// Returns the path of the running executable.
std::string OwnExecutable();

}  // namespace muster
