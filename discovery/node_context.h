// Everything besides its flags from which a node works out where its job meets.
//
// ReadNodeContext() is the only part of that work which touches the system, so tests fill in a
// NodeContext by hand. It is a plain value, and any thread may use its own copy.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/credentials.h"
#include "base/token_file.h"
#include "base/variables.h"

namespace muster::discovery {

struct NodeContext {
  Variables variables = {};
  std::string host_name = {};
  // The text of /etc/hosts. It is read only in a Kubernetes Indexed Job.
  std::string hosts_file = {};
  // The result of FindToken(). An error counts only if the node turns out to need a token.
  absl::StatusOr<FoundToken> token = FoundToken();
};

// Returns this process's context. The token in `credentials`, if any, overrides the environment's.
NodeContext ReadNodeContext(const Credentials& credentials);

}  // namespace muster::discovery
