// Reads how many bytes TCP sockets have carried. /proc/PID/io leaves out send() and recv(), so
// without this a download would look like doing nothing.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <vector>

namespace muster::launcher {

// Returns the bytes that each open connection of this network namespace has sent and received, by
// the socket's inode. It is empty if the kernel does not say.
std::map<uint64_t, uint64_t> ReadTcpBytes();

// Returns the inodes of a process's sockets.
std::vector<uint64_t> FindSockets(pid_t pid);

}  // namespace muster::launcher
