#include "check/run/take_inventory.h"

#include <filesystem>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "check/crew.h"
#include "check/interfaces.h"
#include "check/probes.h"
#include "gpu/self_test.h"
#include "gpu/software_fault.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

// What a CUDA context and NCCL's own buffers take of a GPU's memory.
constexpr uint64_t kGpuOverheadBytes = uint64_t{1} << 30;

// NVIDIA display controllers on the PCI bus, which show whether or not a driver works.
uint32_t CountInstalledGpus() {
  uint32_t count = 0;
  std::error_code error;
  for (const auto& device : std::filesystem::directory_iterator("/sys/bus/pci/devices", error)) {
    if (absl::StartsWith(ReadFile(device.path() / "vendor").value_or(""), "0x10de") &&
        absl::StartsWith(ReadFile(device.path() / "class").value_or(""), "0x03")) {
      ++count;
    }
  }
  return count;
}

std::string VisibleDevicesNote() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible == nullptr ? "" : "CUDA_VISIBLE_DEVICES is " + Quoted(visible);
}

// "8 x NVIDIA H100".
std::string DescribeGpus(const Node& node) {
  std::map<std::string, int> counts;
  for (const Gpu& gpu : node.gpus()) ++counts[gpu.name()];
  return absl::StrJoin(counts, ", ", [](std::string* out, const auto& entry) {
    absl::StrAppend(out, entry.second, " x ", entry.first);
  });
}

// How many GPUs CUDA_VISIBLE_DEVICES lists. CUDA ignores all from the first malformed entry on.
std::optional<uint32_t> CountAllowedGpus() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return std::nullopt;
  uint32_t count = 0;
  for (absl::string_view entry : absl::StrSplit(visible, ',')) {
    entry = absl::StripAsciiWhitespace(entry);
    if (uint32_t index = 0; !absl::SimpleAtoi(entry, &index) && !absl::StartsWith(entry, "GPU-") &&
                            !absl::StartsWith(entry, "MIG-")) {
      break;
    }
    ++count;
  }
  return count;
}

// Each worker has three buffers for the verified run, and the TCP ring up to four for the timed
// one.
uint64_t HostBytesNeeded(const Options& options, const Node& node) {
  const bool nccl = !node.gpus().empty();
  const uint64_t bytes = options.BytesOn(nccl);
  return node.workers() * (3 * std::min(bytes, gpu::kVerifiedBytesMax) + (nccl ? 0 : 4 * bytes));
}

// `found` is what the worker found. Its fault is why no GPU can be used, if none can.
absl::Status FindFault(const Options& options, const Inventory& found) {
  const Node& node = found.node();
  const v1::Problem& absence = found.fault();
  const auto usable = static_cast<uint32_t>(node.gpus_size());
  // Whether `wanted` GPUs cannot be there because of a setting or a missing library.
  const auto is_ruled_out = [&found](uint32_t wanted) {
    return found.software_fault() || (found.has_gpus_allowed() && found.gpus_allowed() < wanted);
  };
  const auto explain = [&absence](bool software, std::string headline, std::string hint) {
    Error error = software ? gpu::SoftwareFault(std::move(headline)) : Failure(std::move(headline));
    error.Note(absence.message());
    for (const std::string& note : absence.notes()) error.Note(note);
    return error.Note(VisibleDevicesNote()).Hint(std::move(hint));
  };
  if (usable == 0 && node.gpus_installed() > 0) {
    return explain(
        is_ruled_out(1),
        absl::StrCat(Count(node.gpus_installed(), "GPU"), " installed, but none can be used"),
        (absence.hint().empty() ? "look at `nvidia-smi`" : absence.hint()) +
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
                   absence.hint().empty() ? "look at `nvidia-smi`" : absence.hint());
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
  Task task;
  task.set_kind(Task::COUNT_GPUS);
  MUSTER_ASSIGN_OR_RETURN(const NodeResult result, RunCrew({{task}}, absl::Minutes(2)));
  const Progress& probe = result.workers(0);
  if (!probe.has_failure()) return probe.inventory().node().gpus_size();
  return Error(ToStatus(probe.failure())).During("cannot count the GPUs");
}

absl::StatusOr<Inventory> TakeInventory(const Options& options) {
  Progress probe;
  if (options.backend != Options::Backend::kTcp) {
    Task task;
    task.set_kind(Task::INVENTORY);
    task.set_timeout_seconds(absl::ToDoubleSeconds(options.TimeoutOn(/*nccl=*/true)));
    task.set_nccl_path(options.nccl_path);
    task.set_bytes_needed(2 * options.BytesOn(/*nccl=*/true) + kGpuOverheadBytes);
    MUSTER_ASSIGN_OR_RETURN(const NodeResult result,
                            RunCrew({{task}}, options.TimeoutOn(/*nccl=*/true)));
    probe = result.workers(0);
  }
  Inventory inventory = probe.inventory();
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
  if (fault.ok() && probe.has_failure()) {
    fault = probe.software_fault() ? absl::UnimplementedError(ToError(probe.failure()).Text())
                                   : ToError(probe.failure()).During("the GPUs cannot be used");
  } else if (fault.ok() && options.backend != Options::Backend::kTcp) {
    fault = FindFault(options, inventory);
  }
  inventory.clear_fault();
  if (!fault.ok()) *inventory.mutable_fault() = ToProblem(fault);
  inventory.set_software_fault(gpu::IsSoftwareFault(fault));
  return inventory;
}

}  // namespace muster::check
