// Has the nodes run a round of tests or dial each other, and collects the results. JudgeNodes()
// owns the runner, and only the thread that runs the check uses it.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "check/common/check.pb.h"
#include "check/plan/nodes.h"
#include "check/plan/test_history.h"
#include "check/plan/test_record.h"

namespace muster::check {

class RoundRunner {
 public:
  // All the arguments must outlive the runner. `inventories` and `report` must list every node by
  // the time that a method is called.
  RoundRunner(Nodes& nodes, const std::vector<Inventory>& inventories, Report& report)
      : nodes_(nodes), inventories_(inventories), report_(report) {}

  // Runs `round`, whose `number` counts from 1, and returns a record for each of its tests. It also
  // records in the report the network that each node used. A failed test is not an error.
  absl::StatusOr<std::vector<TestRecord>> Run(const Round& round, size_t number);

  // Has each node dial its `targets`, and returns the failures by the dialling node.
  absl::StatusOr<std::map<int, DialFailures>> Dial(
      const Instruction& common, const std::function<std::set<int>(int node)>& targets);

  // For each node, the network that NCCL chose in its latest single-node test.
  const std::map<int, Transport>& transports() const { return transports_; }

 private:
  // Has the two nodes of each of `round`'s tests dial each other, and adds any failures to that
  // test's entry in `records`.
  absl::Status DialPartners(const Round& round, const Instruction& common,
                            std::vector<TestRecord>& records);
  // Adds the part of each node of `test` to `parts`. Ranks are numbered in the order of its nodes.
  void AddParts(const Round& round, size_t number, const Round::Test& test,
                std::map<int, TestPart>& parts) const;

  Nodes& nodes_;
  const std::vector<Inventory>& inventories_;
  Report& report_;
  std::map<int, Transport> transports_;
};

}  // namespace muster::check
