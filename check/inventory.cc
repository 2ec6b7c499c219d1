#include "check/inventory.h"

#include <filesystem>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/this_host.h"
#include "check/crew.h"
#include "check/probes.h"
#include "check/reach.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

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

// A worker fills and checks two buffers on the host, and the TCP ring keeps up to four more.
void ProbeHostMemory(const Options& options, Node& node) {
  const bool nccl = !node.gpus().empty();
  const uint64_t needed = options.BytesOn(nccl) * node.workers() * (nccl ? 2 : 6);
  const std::string facts = ReadFile("/proc/meminfo").value_or("");
  const size_t line = facts.find("MemAvailable:");
  if (line == std::string::npos) {
    AddProbe(node, "host memory", Probe::SKIPPED, "/proc/meminfo does not tell");
    return;
  }
  const uint64_t available = std::strtoull(&facts[facts.find(':', line) + 1], nullptr, 10) * 1024;
  AddProbe(node, "host memory", available < needed ? Probe::FAILED : Probe::PASSED,
           absl::StrCat(FormatBytes(available), " free, and the test needs ", FormatBytes(needed)),
           "choose a smaller --size");
}

// `absence` is why no GPU can be used, if none can.
absl::Status FindFault(const Options& options, const Node& node, const v1::Problem& absence) {
  const auto usable = static_cast<uint32_t>(node.gpus_size());
  const auto explain = [&absence](std::string headline, std::string hint) {
    Error error = Failure(std::move(headline));
    error.Note(absence.message());
    for (const std::string& note : absence.notes()) error.Note(note);
    return error.Note(VisibleDevicesNote()).Hint(std::move(hint));
  };
  if (usable == 0 && node.gpus_installed() > 0) {
    return explain(
        absl::StrCat(Count(node.gpus_installed(), "GPU"), " installed, but none can be used"),
        (absence.hint().empty() ? "look at `nvidia-smi`" : absence.hint()) +
            "; `--backend tcp` tests the network alone");
  }
  if (node.gpus_size() < options.required_gpus) {
    return explain(absl::StrCat(Count(usable, "usable GPU"), ", but --require-gpus asks for ",
                                options.required_gpus),
                   "look at `nvidia-smi` and at `dmesg | grep Xid` on that host");
  }
  if (usable == 0 && options.backend == Options::Backend::kNccl) {
    return explain("no usable GPU, but --backend nccl needs one", absence.hint());
  }
  if (usable > 0 && node.workers() > usable && !options.share_gpus) {
    return explain(absl::StrCat(Count(usable, "usable GPU"), ", but --nproc-per-node asks for ",
                                node.workers(), " workers"),
                   "NCCL needs a GPU for each rank; `--share-gpus` gets round that, for "
                   "correctness tests only");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> CountUsableGpus() {
  Assignment assignment;
  assignment.task.set_probe(true);
  MUSTER_ASSIGN_OR_RETURN(const NodeResult result,
                          RunCrew({assignment}, absl::Minutes(2), [] { return absl::OkStatus(); }));
  const Progress& probe = result.workers(0);
  const int gpus = probe.inventory().node().gpus_size();
  if (gpus > 0 || !probe.has_failure()) return gpus;
  return Error(ToStatus(probe.failure())).During("cannot count the GPUs");
}

absl::StatusOr<Inventory> TakeInventory(const Options& options) {
  Progress probe;
  if (options.backend != Options::Backend::kTcp) {
    Assignment assignment;
    assignment.task.set_probe(true);
    assignment.task.set_nccl_path(options.nccl_path);
    assignment.task.set_bytes_needed(2 * options.BytesOn(/*nccl=*/true));
    MUSTER_ASSIGN_OR_RETURN(
        const NodeResult result,
        RunCrew({assignment}, options.TimeoutOn(/*nccl=*/true), [] { return absl::OkStatus(); }));
    probe = result.workers(0);
  }
  Inventory inventory;
  Node& node = *inventory.mutable_node() = probe.inventory().node();
  node.set_host(HostName());
  node.set_gpus_installed(CountInstalledGpus());
  node.set_workers(static_cast<uint32_t>(options.workers.value_or(std::max(node.gpus_size(), 1))));
  inventory.set_network(NetworkIdentity());
  ProbeHost(node);
  ProbeHostMemory(options, node);
  if (node.gpus().empty()) {
    AddProbe(node, "GPU health", Probe::SKIPPED, "no GPU is in use");
  } else {
    (*node.mutable_traits())["GPUs"] = DescribeGpus(node);
  }
  if (const absl::Status listed = ListInterfaces(*node.mutable_interfaces()); !listed.ok()) {
    *inventory.mutable_fault() = ToProblem(listed);
  } else if (probe.has_failure()) {
    *inventory.mutable_fault() =
        ToProblem(Error(ToStatus(probe.failure())).During("the GPUs cannot be used"));
  } else if (options.backend != Options::Backend::kTcp) {
    const absl::Status fault = FindFault(options, node, probe.inventory().fault());
    if (!fault.ok()) *inventory.mutable_fault() = ToProblem(fault);
  }
  return inventory;
}

}  // namespace muster::check
