// Describes one test, and derives from it the tasks of this node's workers. A TestSpec is a plain
// value, and the function is pure, so any thread may call it.
#pragma once

#include <string>
#include <vector>

#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "check/plan/test_history.h"
#include "check/run/worker_runner.h"

namespace muster::check {

struct TestSpec {
  Round::Kind kind;
  bool thorough;
  // The node ranks that take part, in ascending order.
  std::vector<int> nodes;
  // The store's address, and the job that the test's workers join there.
  std::string store;
  std::string job;
  // The token for that job, which the workers get as MUSTER_TOKEN.
  std::string token = {};
};

// Returns a spec for each worker of node `me`. Ranks are numbered in the order of `test.nodes`.
std::vector<WorkerSpec> MakeWorkerSpecs(const Options& options, const Report& report,
                                        const TestSpec& test, int me);

}  // namespace muster::check
