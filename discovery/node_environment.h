// A snapshot of the node's environment: its variables, host name and token.
// ResolveRendezvousConfig() works out where a job's nodes meet from this and the flags.
//
// ReadNodeEnvironment() is the only part of that work which touches the system, so tests fill in a
// NodeEnvironment by hand. It is a plain value, and any thread may use its own copy.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/credentials.h"
#include "base/environment_variables.h"
#include "base/token_file.h"

namespace muster::discovery {

struct NodeEnvironment {
  Variables variables = {};
  std::string host_name = {};
  // The text of /etc/hosts. It is read only in a Kubernetes Indexed Job.
  std::string hosts_file = {};
  // The result of FindToken(). An error counts only if the node turns out to need a token.
  absl::StatusOr<FoundToken> token = FoundToken();
};

// Reads this process's environment. The token in `credentials`, if any, overrides the one found
// there.
NodeEnvironment ReadNodeEnvironment(const Credentials& credentials);

}  // namespace muster::discovery
