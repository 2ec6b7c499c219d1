// Asks the operating system about this host, its users and its processes, without sending a packet.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

namespace muster {

// Returns this host's name, made printable, or "unknown" if it cannot be read.
std::string HostName();

// Returns the user's name, or the number `uid` if the user has no name.
std::string UserName(uid_t uid);

// Returns HOME, else this user's folder in the password database, else "/".
std::string HomeFolder();

// Returns an id of this boot and network namespace. Two processes get the same id exactly when they
// share a loopback interface.
std::string NetworkIdentity();

// Returns whether a signal such as SIGSTOP has stopped the process `pid`.
bool IsStopped(pid_t pid);

// Raises this process's soft limit on open files to the hard limit, and returns the limit in force.
uint64_t RaiseFileLimit();

}  // namespace muster
