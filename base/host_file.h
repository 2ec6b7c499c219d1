// Reads the value of `--hosts`: a list such as "gpu-[01-04]" or "a:8,b:8", or the name of a host
// file of MPI, DeepSpeed, Horovod or PBS.
//
// Only the names are kept. Slot counts, user names and other settings are ignored. A name that is
// repeated, in any letter case, counts once and keeps its first spelling.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster {

// Returns the hosts in the order given, or a usage error if there are none. The argument is taken
// for a path if that file exists or if it looks like a file's name, as "nodes.txt" does.
absl::StatusOr<std::vector<std::string>> ReadHosts(const std::string& list_or_path);

// Is like ReadHosts(), but keeps the user of an entry such as `ubuntu@gpu-01`.
// If a host seems to be given a port, that word follows it after a space.
absl::StatusOr<std::vector<std::string>> ReadLogins(const std::string& list_or_path);
// Returns `logins` without their users.
std::vector<std::string> HostsOf(std::vector<std::string> logins);

// Returns the hosts in `text`, which is a host file's content. An error names the line at fault.
absl::StatusOr<std::vector<std::string>> ParseHostFile(absl::string_view text);

}  // namespace muster
