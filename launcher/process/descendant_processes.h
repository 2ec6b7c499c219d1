// Finds, names and kills the processes that descend from a given one, by reading /proc.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/fd.h"

namespace muster::launcher {

struct ProcessInfo {
  pid_t pid = 0;
  pid_t parent = 0;
  pid_t group = 0;
  // The program's name. Its arguments are never read, since they may hold secrets.
  std::string name;
};

// Returns the running descendants of `ancestor`, parents before their children.
std::vector<ProcessInfo> FindDescendants(pid_t ancestor);

// Returns a list such as "`aws` (pid 412), `gzip` (pid 413)". A long one ends like "and 5 more".
std::string DescribeProcesses(const std::vector<ProcessInfo>& processes);

// Has the kernel kill a process group when this process, which alone holds the pipe's writing end,
// dies. That reaches the children of a worker that is a wrapper script, even if the launcher and
// the keeper are killed together. Some process of the group must hold the reading end.
void KillGroupWhenClosed(const Pipe& pipe, pid_t group);

// Kills and reaps every descendant of this process, which must be a subreaper.
void KillDescendants();

}  // namespace muster::launcher
