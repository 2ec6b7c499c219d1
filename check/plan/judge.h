// Directs a check, and turns the nodes' responses into its report. The nodes compare their
// inventories, test their connectivity, and then run workers in each round that the planner asks
// for.
//
// The same responses always lead to the same instructions and the same report, so another node can
// take over by going through the responses so far. The function does no I/O except through `nodes`,
// and blocks the thread that runs the check.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "check/plan/nodes.h"

namespace muster::check {

// The outcome of the check's rendezvous.
struct Attendance {
  std::string run_id;
  // How many nodes have joined, and how many should have.
  int node_count = 0;
  int nodes_needed = 0;
  std::vector<std::string> expected_hosts = {};
};

// Returns the report, without its `seconds`. An error comes from `nodes`.
absl::StatusOr<Report> JudgeNodes(Nodes& nodes, const Attendance& attendance,
                                  const Options& options);

}  // namespace muster::check
