// This node's part in one test.
#pragma once

#include <string>
#include <vector>

#include "check/common/options.h"
#include "check/crew.h"
#include "check/planner.h"

namespace muster::check {

struct Trial {
  Round::Kind kind;
  bool thorough;
  std::vector<int> nodes;
  // The store, and the job in which the test's workers meet.
  std::string store;
  std::string job;
  // For MUSTER_TOKEN.
  std::string token = {};
};

// The orders for the workers of node `me`.
std::vector<Assignment> Assign(const Options& options, const Report& report, const Trial& trial,
                               int me);

}  // namespace muster::check
