// A cluster of nodes with eight GPUs each, which answers a check's instructions without running
// anything. Its responses are about as large as those of real nodes.
//
// A SimulatedCluster never changes, so any thread may use it.
#pragma once

#include <string>

#include "check/common/check.pb.h"

namespace muster::check {

class SimulatedCluster {
 public:
  // `faults` has any of these words, separated by commas. Each makes one node in sixteen faulty:
  // "alone" and "pairs" fail those tests, "slow" is slow in pairs, "links" cannot dial its
  // neighbour, and "ports" has an RDMA port that is down. With "cliques", NVLink joins every 18
  // nodes.
  explicit SimulatedCluster(std::string faults) : faults_(std::move(faults)) {}

  static std::string HostOf(int node);
  Response Respond(int node, const Instruction& instruction) const;

 private:
  bool Has(const char* word) const { return faults_.find(word) != std::string::npos; }
  Inventory InventoryOf(int node) const;
  NodeResult RunTest(int node, const TestPart& part) const;

  const std::string faults_;
};

}  // namespace muster::check
