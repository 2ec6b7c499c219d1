// Runs one node's part in `muster check`. The nodes communicate through the store's public client
// alone, as take_part.h describes.
//
// The caller owns the client. RunCheck() blocks the calling thread, which the rest of this folder
// calls "the thread that runs the check". The other functions are pure.
#pragma once

#include <optional>
#include <string>
#include <vector>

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

// Returns how long a node waits for the others in one step of a check, and for the store in one
// call.
absl::Duration StepTimeout(const Options& options);

// Deletes the verdict of an earlier check of `job`, so that it cannot pass for that of a check
// which gives none. `check_client` is connected to the check's job. A failure is printed as a
// warning.
void WithdrawVerdict(const Client& check_client, const std::string& job,
                     const Credentials& credentials);

// What one node learns from a check.
struct NodeVerdict {
  Summary summary;
  // It is always set under Options::wants_report.
  std::optional<Report> report;
  // How many nodes can be used, and whether this is one of them.
  uint32_t usable_nodes = 0;
  bool is_usable = false;
  // The number of this node's GPUs that can be used.
  int gpus = 0;
};

// Runs the check. `client` must have joined with `join`, and `hosts` are the hosts expected. Every
// node that stays to the end gets the same summary and report, and the verdict is stored under
// `job`. An unhealthy cluster is not an error; an error means that this node could not finish the
// check.
absl::StatusOr<NodeVerdict> RunCheck(Client& client, const std::string& job,
                                     const JoinOptions& join, const std::vector<std::string>& hosts,
                                     const Options& options);

}  // namespace muster::check
