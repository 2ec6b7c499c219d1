#include "check/run/deep_stages.h"

#include "check/deep/compute_load.h"
#include "check/deep/deep_result.h"
#include "check/deep/error_counters.h"
#include "check/run/worker_runner.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

// Runs `count` workers, one for each GPU from 0 up, and returns each one's final progress. If they
// cannot be started, each has that as its failure.
std::vector<WorkerProgress> RunIndependentWorkers(WorkerTask::Kind kind, int count,
                                                  absl::Duration timeout) {
  std::vector<WorkerSpec> specs(static_cast<size_t>(count));
  for (uint32_t device = 0; WorkerSpec & spec : specs) {
    spec.task.set_kind(kind);
    spec.task.set_device(device++);
  }
  const absl::StatusOr<NodeResult> result = RunWorkers(specs, timeout);
  if (result.ok()) return {result->workers().begin(), result->workers().end()};
  std::vector<WorkerProgress> failed(specs.size());
  for (WorkerProgress& worker : failed) *worker.mutable_failure() = ToProblem(result.status());
  return failed;
}

DeepResult FailureOf(const WorkerProgress& worker, const char* test, uint32_t gpu) {
  DeepResult result = MakeDeepResult(test, gpu, ToError(worker.failure()));
  result.mutable_probe()->set_software(worker.software_fault());
  return result;
}

}  // namespace

DeepResults RunLoadStage(const Node& node, const Options& options) {
  DeepResults all;
  uint32_t gpu = 0;
  for (const WorkerProgress& worker :
       RunIndependentWorkers(WorkerTask::LOAD, node.gpus_size(), DeepTimeout(options))) {
    all.mutable_results()->MergeFrom(worker.deep_results());
    const auto finished = static_cast<size_t>(worker.deep_results_size());
    for (size_t test = finished; test < kLoadTests.size(); ++test) {
      *all.add_results() = test == finished ? FailureOf(worker, kLoadTests[test], gpu)
                                            : MakeSkippedResult(kLoadTests[test], gpu,
                                                                "an earlier test ended its worker");
    }
    ++gpu;
  }
  return all;
}

DeepResults RunCopyStage(const Options& options) {
  const WorkerProgress worker =
      RunIndependentWorkers(WorkerTask::COPIES, 1, DeepTimeout(options))[0];
  DeepResults all;
  *all.mutable_results() = worker.deep_results();
  DeepResult& whole = *all.add_results() =
      worker.has_failure() ? FailureOf(worker, "copies", 0)
                           : MakeDeepResult("copies", 0, absl::OkStatus(), "all ran");
  whole.mutable_probe()->clear_gpu();
  return all;
}

std::vector<Counters> ReadCounters(const Node& node, const Options& options) {
  const WorkerProgress worker =
      RunIndependentWorkers(WorkerTask::COUNTERS, 1, options.TimeoutOn(/*nccl=*/true))[0];
  std::vector<Counters> all = ReadKernelCounters(node);
  for (uint32_t index = 0; index < static_cast<uint32_t>(node.gpus_size()); ++index) {
    const size_t first = all.size();
    if (worker.has_failure()) {
      for (const char* name : kGpuCounters) {
        all.emplace_back().set_name(name);
        all.back().set_skipped(worker.failure().message());
      }
    }
    for (const Counters& counters : worker.counters()) {
      if (counters.uuid() == node.gpus(static_cast<int>(index)).uuid()) all.push_back(counters);
    }
    for (size_t i = first; i < all.size(); ++i) all[i].set_gpu(index);
  }
  return all;
}

}  // namespace muster::check
