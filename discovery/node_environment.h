// A snapshot of the node's environment: its variables, host name and token, and the means to look
// hosts up. ResolveRendezvousConfig() works out where a job's nodes meet from this and the flags.
//
// Only ReadNodeEnvironment(), and the functions that it fills in, touch the system, so tests fill
// in a NodeEnvironment by hand. It is a plain value, and any thread may use its own copy.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/credentials.h"
#include "base/environment_variables.h"
#include "base/scheduler_job.h"
#include "base/token_file.h"

namespace muster::discovery {

// A process from which this one descends.
struct Ancestor {
  std::vector<std::string> arguments;
  // Whether its stdin is a terminal.
  bool reads_terminal = false;
};

struct NodeEnvironment {
  Variables variables = {};
  PodIdentity pod = {};
  // This process's parent, then that one's parent, and so on. They are read only under Slurm.
  std::vector<Ancestor> ancestors = {};
  // The result of FindToken(). An error counts only if the node turns out to need a token.
  absl::StatusOr<FoundToken> token = FoundToken();
  // Returns whether all of `names` resolve. After a few seconds it assumes that the rest do.
  std::function<bool(const std::vector<std::string>& names)> all_resolve = [](const auto&) {
    return true;
  };
  // Returns what `scontrol --oneliner show node` prints for `nodes`.
  std::function<absl::StatusOr<std::string>(const std::vector<std::string>& nodes)>
      show_slurm_nodes = [](const auto&) { return std::string(); };
};

// Reads this process's environment. The token in `credentials`, if any, overrides the one found
// there.
NodeEnvironment ReadNodeEnvironment(const Credentials& credentials);

// Returns the parent of `pid`, or zero if that process has exited.
pid_t ParentOf(pid_t pid);

}  // namespace muster::discovery
