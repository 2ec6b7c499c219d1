// What this process can learn of its own host and environment, without sending a packet.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/address.h"

namespace muster {

struct Interface {
  std::string name;
  Ip ip;
  // The addresses on its link.
  Subnet link = Subnet(ip);
};

// An environment variable's value. Empty counts as unset.
std::optional<std::string> Env(const char* name);

// The job that commands use when told of none: MUSTER_JOB, else Slurm's job and step, if any.
std::optional<std::string> JobFromEnvironment();

std::string HostName();

// The user's name, or the number if it has none.
std::string UserName(uid_t uid);

// HOME, else this user's folder in the password database, else "/".
std::string HomeFolder();

// Equal in two processes exactly when they share a loopback interface.
std::string NetworkIdentity();

// Every address of every interface that is up, in the kernel's order.
std::vector<Interface> AllInterfaces();

// This host's addresses that others might reach, likeliest first: the default route's interface
// leads and container bridges trail. Loopback and link-local addresses are left out.
std::vector<Interface> Interfaces();

// Whether an interface's name is one that container runtimes give, as docker0 is.
bool IsContainerBridge(absl::string_view name);

// Whether a signal such as SIGSTOP has stopped the process.
bool IsStopped(pid_t pid);

// Raises the soft limit on open files to the hard limit, and returns it.
uint64_t RaiseFileLimit();

}  // namespace muster
