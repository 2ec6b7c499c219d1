// Runs this node's part in a round of tests, and gathers all nodes' results. RunCheck() owns the
// runner, and only the thread that runs the check uses it.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "check/plan/test_history.h"
#include "check/plan/test_record.h"
#include "check/run/node_group.h"
#include "check/run/progress_line.h"
#include "check/run/test_spec.h"
#include "muster/client.h"

namespace muster::check {

class RoundRunner {
 public:
  // All the arguments must outlive the runner. `inventories` and `report` must list every node by
  // the time that Run() is called.
  RoundRunner(Client& client, const Membership& me, const Options& options, NodeGroup& group,
              const ProgressLine& progress, const std::vector<Inventory>& inventories,
              Report& report);

  // Runs `round`, whose `number` counts from 1, and returns a record for each of its tests. It also
  // records in the report the network that each node used. Every node of the group must call this,
  // even one that is in no test. A failed test is not an error; an error means that this node
  // cannot go on with the check.
  absl::StatusOr<std::vector<TestRecord>> Run(const Round& round, size_t number);

  // For each node, the network that NCCL chose in its latest single-node test.
  const std::map<int, Transport>& transports() const { return transports_; }

 private:
  // Has the two nodes of each of `round`'s tests dial each other, and adds any failures to that
  // test's entry in `records`. `partner` holds this node's partner, if it has one.
  absl::Status DialPartners(const Round& round, const std::set<int>& partner,
                            std::vector<TestRecord>& records);
  // Runs this node's workers. If they cannot be started, or another node of the test is lost, the
  // result holds that as a worker's failure.
  NodeResult RunOwnWorkers(const TestSpec& test, const std::string& title);

  Client& client_;
  const Membership& me_;
  const Options& options_;
  NodeGroup& group_;
  const ProgressLine& progress_;
  const std::vector<Inventory>& inventories_;
  Report& report_;
  std::map<int, Transport> transports_;
};

}  // namespace muster::check
