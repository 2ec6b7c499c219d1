// One node's part in `muster check`: compare inventories, dial the other nodes, and run its workers
// in each round that the planner asks for. It uses the store through the public client alone.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/limits.h"
#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "muster/client.h"

namespace muster::check {

// The job in which the nodes of `job` meet for a check.
inline std::string JobOfCheck(const std::string& job) { return job + kCheckSuffix; }

// `join`, with the options that all nodes must share.
JoinOptions WithAgreement(JoinOptions join, const Options& options);

// `client` has joined with `join`. Every node that stays to the end gets the same report, which is
// also filed under `job`. An error means that this node could not stay.
absl::StatusOr<Report> RunCheck(Client& client, const std::string& job, const JoinOptions& join,
                                const Options& options);

}  // namespace muster::check
