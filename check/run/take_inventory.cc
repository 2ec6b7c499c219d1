#include "check/run/take_inventory.h"

#include <cstdlib>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/message_text.h"
#include "check/common/probe_results.h"
#include "check/probes/gpu_counts.h"
#include "check/probes/host_resources.h"
#include "check/probes/network_interfaces.h"
#include "check/probes/read_nccl_variables.h"
#include "check/run/worker_runner.h"
#include "gpu/collective_self_test.h"
#include "gpu/software_fault.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

// The GPU memory that a CUDA context and NCCL's own buffers take.
constexpr uint64_t kGpuOverheadBytes = uint64_t{1} << 30;

std::string VisibleDevicesNote() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible == nullptr ? "" : "CUDA_VISIBLE_DEVICES is " + Quoted(visible);
}

// Returns, for example, "8 x NVIDIA H100".
std::string DescribeGpus(const Node& node) {
  std::map<std::string, int> counts;
  for (const Gpu& gpu : node.gpus()) ++counts[gpu.name()];
  return absl::StrJoin(counts, ", ", [](std::string* out, const auto& entry) {
    absl::StrAppend(out, entry.second, " x ", entry.first);
  });
}

// Returns the host memory that the tests need. Each worker has three buffers for the verified run,
// and on the TCP ring up to four more for the timed run.
uint64_t HostBytesNeeded(const Options& options, const Node& node) {
  const bool nccl = !node.gpus().empty();
  const uint64_t bytes = options.BytesOn(nccl);
  return node.workers() * (3 * std::min(bytes, gpu::kVerifiedBytesMax) + (nccl ? 0 : 4 * bytes));
}

// Returns an error with the same text that gpu::IsSoftwareFault() recognises.
Error AsSoftwareFault(const Error& error) {
  Error fault = gpu::SoftwareFault(error.headline());
  for (const std::string& note : error.notes()) fault.Note(note);
  return fault.Hint(error.hint());
}

// Returns an error if the node's usable GPUs are too few for `options`, or if it has GPUs and none
// works. `found` comes from the worker; if no GPU can be used, its fault says why.
absl::Status FindFault(const Options& options, const Inventory& found) {
  const Node& node = found.node();
  const v1::Problem& no_gpu_reason = found.fault();
  const auto usable = static_cast<uint32_t>(node.gpus_size());
  // Returns whether a setting or a missing library explains why `wanted` GPUs are not available.
  const auto is_ruled_out = [&found](uint32_t wanted) {
    return found.software_fault() || (found.has_gpus_allowed() && found.gpus_allowed() < wanted);
  };
  const auto explain = [&no_gpu_reason](bool software, std::string headline, std::string hint) {
    Error error = software ? gpu::SoftwareFault(std::move(headline)) : Failure(std::move(headline));
    error.Note(no_gpu_reason.message());
    for (const std::string& note : no_gpu_reason.notes()) error.Note(note);
    return error.Note(VisibleDevicesNote()).Hint(std::move(hint));
  };
  if (usable == 0 && node.gpus_installed() > 0) {
    return explain(
        is_ruled_out(1),
        absl::StrCat(Count(node.gpus_installed(), "GPU"), " installed, but none can be used"),
        (no_gpu_reason.hint().empty() ? "look at `nvidia-smi`" : no_gpu_reason.hint()) +
            "; `--backend tcp` tests the network alone");
  }
  if (const auto required = static_cast<uint32_t>(options.required_gpus); usable < required) {
    return explain(
        is_ruled_out(required),
        absl::StrCat(Count(usable, "usable GPU"), ", but --require-gpus asks for ", required),
        "look at `nvidia-smi` and at `dmesg | grep Xid` on that host");
  }
  if (usable == 0 && (options.backend == Options::Backend::kNccl || options.deep)) {
    return explain(is_ruled_out(1),
                   absl::StrCat("no usable GPU, but ", options.deep ? "--deep" : "--backend nccl",
                                " needs one"),
                   no_gpu_reason.hint().empty() ? "look at `nvidia-smi`" : no_gpu_reason.hint());
  }
  if (usable > 0 && node.workers() > usable && !options.share_gpus) {
    return explain(true,
                   absl::StrCat(Count(usable, "usable GPU"), ", but --nproc-per-node asks for ",
                                node.workers(), " workers"),
                   "NCCL needs a GPU for each rank; `--share-gpus` gets round that, for "
                   "correctness tests only");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> CountUsableGpus() {
  WorkerTask task;
  task.set_kind(WorkerTask::COUNT_GPUS);
  MUSTER_ASSIGN_OR_RETURN(const NodeResult result, RunWorkers({{task}}, absl::Minutes(2)));
  const WorkerProgress& worker = result.workers(0);
  if (!worker.has_failure()) return worker.inventory().node().gpus_size();
  return Error(ToStatus(worker.failure())).During("cannot count the GPUs");
}

absl::StatusOr<Inventory> TakeInventory(const Options& options) {
  WorkerProgress worker;
  if (options.backend != Options::Backend::kTcp) {
    WorkerTask task;
    task.set_kind(WorkerTask::INVENTORY);
    task.set_timeout_seconds(absl::ToDoubleSeconds(options.TimeoutOn(/*nccl=*/true)));
    task.set_nccl_path(options.nccl_path);
    task.set_bytes_needed(2 * options.BytesOn(/*nccl=*/true) + kGpuOverheadBytes);
    MUSTER_ASSIGN_OR_RETURN(const NodeResult result,
                            RunWorkers({{task}}, options.TimeoutOn(/*nccl=*/true)));
    worker = result.workers(0);
  }
  Inventory inventory = worker.inventory();
  Node& node = *inventory.mutable_node();
  node.set_gpus_installed(CountInstalledGpus());
  node.set_workers(static_cast<uint32_t>(options.workers.value_or(std::max(node.gpus_size(), 1))));
  if (const auto allowed = CountAllowedGpus()) inventory.set_gpus_allowed(*allowed);
  ProbeHost(HostBytesNeeded(options, node), node);
  if (node.gpus().empty()) {
    ReadNcclVariables(inventory);
    AddProbe(node, kGpuHealthProbe, Probe::SKIPPED, "no GPU is in use");
  } else {
    (*node.mutable_traits())[kGpusTrait] = DescribeGpus(node);
  }

  absl::Status fault = ListInterfaces(node);
  if (fault.ok() && worker.has_failure()) {
    Error error = ToError(worker.failure());
    fault =
        worker.software_fault() ? AsSoftwareFault(error) : error.During("the GPUs cannot be used");
  } else if (fault.ok() && options.backend != Options::Backend::kTcp) {
    fault = FindFault(options, inventory);
  }
  inventory.clear_fault();
  if (!fault.ok()) *inventory.mutable_fault() = ToProblem(fault);
  inventory.set_software_fault(gpu::IsSoftwareFault(fault));
  return inventory;
}

}  // namespace muster::check
