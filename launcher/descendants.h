// Finds, names and kills the processes that descend from a given one, by reading /proc.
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

// For example "`aws` (pid 412), `gzip` (pid 413)". A long list ends with "and 5 more".
std::string DescribeProcesses(const std::vector<ProcessInfo>& processes);

// Kills every descendant of this process, which must be a subreaper.
void KillDescendants();

}  // namespace muster::launcher
