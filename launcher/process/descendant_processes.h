// Finds, names and kills the processes that descend from a given one, by reading /proc.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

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

// Kills and reaps every descendant of this process, which must be a subreaper.
void KillDescendants();

}  // namespace muster::launcher
