// Runs one node's part in `muster check`. The nodes compare their inventories, test their
// connectivity, and then run workers in each round that the planner asks for. They communicate
// through the store's public client alone.
//
// The caller owns the client. RunCheck() blocks the calling thread, which the rest of this folder
// calls "the thread that runs the check". The other functions are pure.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/limits.h"
#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "muster/client.h"

namespace muster::check {

// Returns the name of the job that the nodes of `job` join for a check.
inline std::string CheckJobName(const std::string& job) { return job + kCheckSuffix; }

// Returns `join`, extended so that joining fails unless all nodes pass the same test options.
JoinOptions RequireSameOptions(JoinOptions join, const Options& options);

// Runs the check, and returns its report. `client` must have joined with `join`. Every node that
// stays to the end gets the same report, and a summary of it is stored under `job`. An unhealthy
// cluster is not an error; an error means that this node could not finish the check.
absl::StatusOr<Report> RunCheck(Client& client, const std::string& job, const JoinOptions& join,
                                const Options& options);

}  // namespace muster::check
