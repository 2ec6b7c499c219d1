// Derives the tasks of this node's workers from its part in a test. A TestSpec is a plain value,
// and the function is pure, so any thread may call it.
#pragma once

#include <string>
#include <vector>

#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "check/run/worker_runner.h"

namespace muster::check {

struct TestSpec {
  TestPart part;
  bool on_nccl;
  // The store's address, and the job that the test's workers join there.
  std::string store;
  std::string job;
  // The token for that job, which the workers get as MUSTER_TOKEN.
  std::string token = {};
};

// Returns a spec for each worker of `node`.
std::vector<WorkerSpec> MakeWorkerSpecs(const Options& options, const Node& node,
                                        const TestSpec& test);

}  // namespace muster::check
