#include "check/probes/gpu_health.h"

#include <array>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/message_text.h"
#include "check/common/probe_results.h"
#include "gpu/nvml.h"

namespace muster::check {
namespace {

using gpu::CallNvml;

constexpr const char* kRebootHint = "reboot the host, and look at `dmesg | grep Xid`";
constexpr const char* kResetHint = "reset the GPU with `nvidia-smi -r`";

// Returns whether NVML's `code` means that the GPU is broken, rather than that the query is
// unavailable.
bool MeansBroken(int code) {
  return code == gpu::kNvmlGpuLost || code == gpu::kNvmlResetRequired ||
         code == gpu::kNvmlInsufficientPower || code == gpu::kNvmlInterruptIssue;
}

// Returns whether a failed lookup of a GPU means that it is lost. NVML gives no handle for a GPU
// that has fallen off the bus, and often reports only an unknown error.
bool MeansLost(int lookup_code) {
  return MeansBroken(lookup_code) || lookup_code == gpu::kNvmlUnknownError;
}

// Runs all the probes of one GPU.
class GpuProber {
 public:
  GpuProber(const gpu::Nvml& nvml, int index, Node& node)
      : nvml_(nvml), index_(index), node_(node), entry_(*node.mutable_gpus(index)) {}

  // Returns false if the GPU is lost.
  bool Run(uint64_t bytes_needed) {
    gpu::NvmlGpu found;
    if (const int code = nvml_.Find(entry_.uuid(), found); code != gpu::kNvmlSuccess) {
      Add(kGpuHealthProbe, true, MeansLost(code) ? Probe::FAILED : Probe::SKIPPED,
          nvml_.Explain(code), kRebootHint);
      return !MeansLost(code);
    }
    entry_.set_uuid(found.uuid);
    device_ = found.card;
    ProbeMemory();
    ProbeRepairs();
    ProbeUse(found.instance, bytes_needed);
    ProbeSpeed();
    // A MIG instance cannot use NVLink.
    if (found.instance == found.card) {
      CountLinks();
      ProbeFabric();
    }
    return true;
  }

 private:
  // Adds a probe of this GPU, whose result is `severity` if `bad` is set, and otherwise a pass.
  Probe& Add(const std::string& name, bool bad, Probe::Result severity, const std::string& detail,
             const std::string& hint) {
    Probe& probe = AddProbe(node_, name, bad ? severity : Probe::PASSED, detail, hint);
    probe.set_gpu(static_cast<uint32_t>(index_));
    return probe;
  }

  // Returns whether `code` is a success. If it is not, this adds probe `name` as skipped, or as
  // failed if the code means that the GPU is broken. A broken GPU fails only the first such probe.
  bool QuerySucceeded(const std::string& name, int code) {
    if (code == gpu::kNvmlSuccess) return true;
    const bool fails = MeansBroken(code) && !std::exchange(broken_, true);
    Add(name, true, fails ? Probe::FAILED : Probe::SKIPPED, nvml_.Explain(code), kRebootHint);
    return false;
  }

  void ProbeMemory() {
    if (gpu::NvmlCount errors = 0;
        QuerySucceeded("ECC", CallNvml(nvml_.nvmlDeviceGetTotalEccErrors, device_,
                                       gpu::kNvmlUncorrected, gpu::kNvmlVolatile, &errors))) {
      Add("ECC", errors > 0, Probe::FAILED, Count(errors, "uncorrected error"),
          "reset the GPU with `nvidia-smi -r`; replace it if they come back");
    }
    unsigned corrected = 0;
    unsigned uncorrected = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    if (QuerySucceeded("remapped rows", CallNvml(nvml_.nvmlDeviceGetRemappedRows, device_,
                                                 &corrected, &uncorrected, &pending, &failed))) {
      Add("remapped rows", pending != 0 || failed != 0, Probe::FAILED,
          failed != 0    ? "a remapping failed"
          : pending != 0 ? "a remapping is pending"
                         : Count(corrected + uncorrected, "row"),
          failed != 0 ? "replace the GPU" : kResetHint);
    }
    if (gpu::NvmlSramErrors sram; QuerySucceeded(
            "SRAM errors", CallNvml(nvml_.nvmlDeviceGetSramEccErrorStatus, device_, &sram))) {
      Add("SRAM errors", sram.threshold_exceeded != 0, Probe::FAILED,
          sram.threshold_exceeded != 0 ? "above NVIDIA's threshold" : "below NVIDIA's threshold",
          "replace the GPU");
    }
  }

  // Probes for repairs that the driver itself asks for.
  void ProbeRepairs() {
    if (uint64_t action = 0;
        QuerySucceeded("recovery action",
                       nvml_.ReadField(device_, gpu::kNvmlFieldRecoveryAction, 0, action))) {
      constexpr uint64_t kReboot = 2;
      Add("recovery action", action != 0, Probe::FAILED,
          action == 0         ? "none"
          : action == kReboot ? "the driver asks for a reboot"
                              : "the driver asks for the GPU to be drained or reset",
          action == kReboot ? kRebootHint : kResetHint);
    }
    if (int pending = 0;
        QuerySucceeded("retired pages",
                       CallNvml(nvml_.nvmlDeviceGetRetiredPagesPendingStatus, device_, &pending))) {
      Add("retired pages", pending != 0, Probe::FAILED,
          pending != 0 ? "a bad page is still in use" : "none is pending", kResetHint);
    }
    const int code = CallNvml(nvml_.nvmlDeviceValidateInforom, device_);
    const bool corrupt = code == gpu::kNvmlCorruptedInforom;
    if (corrupt || QuerySucceeded("InfoROM", code)) {
      Add("InfoROM", corrupt, Probe::WARNING, corrupt ? "corrupt" : "valid",
          "the GPU can no longer record its memory errors; ask its vendor to repair it");
    }
  }

  void ProbeUse(nvmlDevice_st* instance, uint64_t bytes_needed) {
    if (gpu::NvmlMemory memory{};
        QuerySucceeded("free memory", CallNvml(nvml_.nvmlDeviceGetMemoryInfo, instance, &memory))) {
      // The driver keeps a few percent for itself.
      const bool too_small = memory.total - memory.total / 16 < bytes_needed;
      Add("free memory", memory.free < bytes_needed, Probe::FAILED,
          absl::StrCat(FormatBytes(memory.free), ", and the test needs ",
                       FormatBytes(bytes_needed)),
          too_small ? "choose a smaller --size"
                    : "stop what else uses the GPU, or choose a smaller --size")
          .set_software(too_small);
    }
    unsigned processes = 0;
    const int code =
        CallNvml(nvml_.nvmlDeviceGetComputeRunningProcesses_v3, instance, &processes, nullptr);
    if (QuerySucceeded(kOtherUsersProbe,
                       code == gpu::kNvmlInsufficientSize ? gpu::kNvmlSuccess : code)) {
      Add(kOtherUsersProbe, processes > 0, Probe::WARNING,
          "in use by " + Count(processes, "process", "processes"), "`nvidia-smi` names them");
    }
  }

  void ProbeSpeed() {
    if (gpu::NvmlCount reasons = 0;
        QuerySucceeded("throttling", nvml_.ReadHarmfulThrottling(device_, reasons))) {
      Add("throttling", reasons != 0, Probe::WARNING,
          reasons != 0 ? absl::StrCat("slowed for heat or power (0x", absl::Hex(reasons), ")")
                       : "none",
          "check the cooling and the power supply");
    }
    unsigned width = 0;
    unsigned widest = 0;
    if (QuerySucceeded("PCIe width",
                       CallNvml(nvml_.nvmlDeviceGetCurrPcieLinkWidth, device_, &width)) &&
        QuerySucceeded("PCIe width",
                       CallNvml(nvml_.nvmlDeviceGetMaxPcieLinkWidth, device_, &widest))) {
      Add("PCIe width", width < widest, Probe::WARNING, absl::StrCat("x", width, " of x", widest),
          "reseat the GPU");
    }
  }

  void ProbeFabric() {
    gpu::NvmlFabric fabric{};
    int code = CallNvml(nvml_.nvmlDeviceGetGpuFabricInfo, device_, &fabric);
    // A GPU that finds no NVLink can report a completed registration that is "not supported".
    if (code == gpu::kNvmlSuccess &&
        (fabric.state == gpu::kNvmlFabricNotSupported || fabric.status == gpu::kNvmlNotSupported)) {
      code = gpu::kNvmlNotSupported;
    }
    if (!QuerySucceeded("fabric manager", code)) return;
    const bool ready =
        fabric.state == gpu::kNvmlFabricCompleted && fabric.status == gpu::kNvmlSuccess;
    // A single GPU works without the fabric manager, so that is only a warning.
    Add("fabric manager", !ready, node_.gpus_size() > 1 ? Probe::FAILED : Probe::WARNING,
        ready ? "registered" : "the GPU has not registered with it",
        "check that nvidia-fabricmanager runs, and matches the driver");
    // NCCL takes a cluster of all zeros to mean that NVLink ends at this node.
    if (ready && fabric.cluster != decltype(fabric.cluster){}) {
      node_.set_nvlink_clique(absl::StrCat(
          absl::BytesToHexString(std::string(fabric.cluster.begin(), fabric.cluster.end())), ".",
          fabric.clique));
    }
  }

  // Counts the NVLinks that are up. A card without a bridge has all its links down, so only a
  // comparison with other GPUs can show a fault.
  void CountLinks() {
    uint32_t up = 0;
    for (unsigned link = 0; link < gpu::kNvmlLinksMax; ++link) {
      int state = 0;
      const int code = CallNvml(nvml_.nvmlDeviceGetNvLinkState, device_, link, &state);
      if (code == gpu::kNvmlFunctionNotFound || MeansBroken(code)) {
        QuerySucceeded("NVLink", code);
        return;
      }
      if (code != gpu::kNvmlSuccess || state == 0) continue;
      ++up;
      if (int remote = 0; CallNvml(nvml_.nvmlDeviceGetNvLinkRemoteDeviceType, device_, link,
                                   &remote) == gpu::kNvmlSuccess) {
        entry_.set_nvswitch(remote == gpu::kNvmlLinkToSwitch);
      }
    }
    entry_.set_nvlinks(up);
  }

  const gpu::Nvml& nvml_;
  const int index_;
  Node& node_;
  Gpu& entry_;
  nvmlDevice_st* device_ = nullptr;
  bool broken_ = false;
};

// CUDA leaves a lost GPU out of its list, while the driver still counts it.
void FindLostGpus(const gpu::Nvml& nvml, Node& node) {
  unsigned count = 0;
  if (const int code = CallNvml(nvml.nvmlDeviceGetCount_v2, &count); code != gpu::kNvmlSuccess) {
    AddProbe(node, "lost GPUs", Probe::SKIPPED, nvml.Explain(code));
    return;
  }
  std::vector<std::string> lost;
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_st* device = nullptr;
    const int code = CallNvml(nvml.nvmlDeviceGetHandleByIndex_v2, index, &device);
    if (MeansLost(code))
      lost.push_back(absl::StrCat("nvidia-smi's GPU ", index, " (", nvml.Explain(code), ")"));
  }
  AddProbe(node, "lost GPUs", lost.empty() ? Probe::PASSED : Probe::FAILED,
           lost.empty() ? "none" : absl::StrJoin(lost, ", "),
           "`nvidia-smi` gives its bus id; " + std::string(kRebootHint));
}

}  // namespace

void ProbeGpus(uint64_t bytes_needed, Node& node) {
  const absl::StatusOr<gpu::Nvml> nvml = gpu::Nvml::Load();
  if (!nvml.ok()) {
    AddProbe(node, kGpuHealthProbe, Probe::SKIPPED, std::string(nvml.status().message()));
    return;
  }
  if (std::array<char, 96> version{};
      CallNvml(nvml->nvmlSystemGetDriverVersion, version.data(),
               static_cast<unsigned>(version.size() - 1)) == gpu::kNvmlSuccess) {
    (*node.mutable_traits())["the driver"] = Printable(version.data());
  }
  bool all_found = true;
  std::vector<std::string> links;
  for (int index = 0; index < node.gpus_size(); ++index) {
    all_found = GpuProber(*nvml, index, node).Run(bytes_needed) && all_found;
    if (node.gpus(index).has_nvlinks()) links.push_back(absl::StrCat(node.gpus(index).nvlinks()));
  }
  if (!node.nvlink_clique().empty()) (*node.mutable_traits())["NVLink to other nodes"] = "some";
  if (all_found) FindLostGpus(*nvml, node);
  if (!links.empty()) (*node.mutable_traits())[kNvlinksTrait] = absl::StrJoin(links, " ");
}

}  // namespace muster::check
