#include <dlfcn.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/text.h"
#include "check/probes.h"
#include "gpu/nvml_abi.h"

namespace muster::check {
namespace {

template <typename Function, typename... Arguments>
int CallNvml(Function* function, Arguments... arguments) {
  return function == nullptr ? gpu::kNvmlFunctionNotFound : function(arguments...);
}

std::string NvmlReason(const gpu::NvmlFunctions& nvml, int code) {
  return nvml.nvmlErrorString != nullptr
             ? absl::StrCat("NVML says ", Printable(nvml.nvmlErrorString(code)))
             : absl::StrCat("NVML error ", code);
}

class GpuProber {
 public:
  GpuProber(const gpu::NvmlFunctions& nvml, int index, Node& node)
      : nvml_(nvml), index_(index), node_(node) {}

  // Returns how many NVLinks are up, as text.
  std::string Run(uint64_t bytes_needed) {
    const std::string uuid = node_.gpus(index_).uuid();
    if (!Answered("GPU health", CallNvml(nvml_.nvmlDeviceGetHandleByUUID, uuid.c_str(), &device_)))
      return "?";
    ProbeMemory(bytes_needed);
    ProbeSpeed();
    ProbeFabric();
    unsigned processes = 0;
    const int code =
        CallNvml(nvml_.nvmlDeviceGetComputeRunningProcesses_v3, device_, &processes, nullptr);
    if (Answered("other users", code == gpu::kNvmlInsufficientSize ? gpu::kNvmlSuccess : code)) {
      Add("other users", processes > 0, Probe::WARNING,
          "in use by " + Count(processes, "process", "processes"), "`nvidia-smi` names them");
    }
    return CountLinks();
  }

 private:
  void Add(const std::string& name, bool bad, Probe::Result gravity, const std::string& detail,
           const std::string& hint) {
    AddProbe(node_, name, bad ? gravity : Probe::PASSED, detail, hint)
        .set_gpu(static_cast<uint32_t>(index_));
  }

  // If `code` is no success, that becomes the probe's result.
  bool Answered(const std::string& name, int code) {
    if (code == gpu::kNvmlSuccess) return true;
    const bool broken = code == gpu::kNvmlGpuLost || code == gpu::kNvmlResetRequired;
    Add(name, true, broken ? Probe::FAILED : Probe::SKIPPED, NvmlReason(nvml_, code),
        "reboot the host, and look at `dmesg | grep Xid`");
    return false;
  }

  void ProbeMemory(uint64_t bytes_needed) {
    if (gpu::NvmlCount errors = 0;
        Answered("ECC", CallNvml(nvml_.nvmlDeviceGetTotalEccErrors, device_, gpu::kNvmlUncorrected,
                                 gpu::kNvmlVolatile, &errors))) {
      Add("ECC", errors > 0, Probe::FAILED, Count(errors, "uncorrected error"),
          "reset the GPU with `nvidia-smi -r`; replace it if they come back");
    }
    unsigned corrected = 0;
    unsigned uncorrected = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    if (Answered("remapped rows", CallNvml(nvml_.nvmlDeviceGetRemappedRows, device_, &corrected,
                                           &uncorrected, &pending, &failed))) {
      Add("remapped rows", pending != 0 || failed != 0, Probe::FAILED,
          failed != 0    ? "a remapping failed"
          : pending != 0 ? "a remapping is pending"
                         : Count(corrected + uncorrected, "row"),
          failed != 0 ? "replace the GPU" : "reset the GPU with `nvidia-smi -r`");
    }
    if (gpu::NvmlMemory memory{};
        Answered("free memory", CallNvml(nvml_.nvmlDeviceGetMemoryInfo, device_, &memory))) {
      Add("free memory", memory.free < bytes_needed, Probe::FAILED,
          absl::StrCat(FormatBytes(memory.free), ", and the test needs ",
                       FormatBytes(bytes_needed)),
          "choose a smaller --size, or stop what else uses the GPU");
    }
  }

  void ProbeSpeed() {
    auto* const get_reasons = nvml_.nvmlDeviceGetCurrentClocksEventReasons != nullptr
                                  ? nvml_.nvmlDeviceGetCurrentClocksEventReasons
                                  : nvml_.nvmlDeviceGetCurrentClocksThrottleReasons;
    if (gpu::NvmlCount reasons = 0;
        Answered("throttling", CallNvml(get_reasons, device_, &reasons))) {
      reasons &= gpu::kNvmlHarmfulThrottling;
      Add("throttling", reasons != 0, Probe::WARNING,
          reasons != 0 ? absl::StrCat("slowed for heat or power (0x", absl::Hex(reasons), ")")
                       : "none",
          "check the cooling and the power supply");
    }
    unsigned width = 0;
    unsigned widest = 0;
    if (Answered("PCIe width", CallNvml(nvml_.nvmlDeviceGetCurrPcieLinkWidth, device_, &width)) &&
        Answered("PCIe width", CallNvml(nvml_.nvmlDeviceGetMaxPcieLinkWidth, device_, &widest))) {
      Add("PCIe width", width < widest, Probe::WARNING, absl::StrCat("x", width, " of x", widest),
          "reseat the GPU");
    }
  }

  void ProbeFabric() {
    gpu::NvmlFabric fabric{};
    int code = CallNvml(nvml_.nvmlDeviceGetGpuFabricInfo, device_, &fabric);
    if (code == gpu::kNvmlSuccess && fabric.state == gpu::kNvmlFabricNotSupported)
      code = gpu::kNvmlNotSupported;
    if (!Answered("fabric manager", code)) return;
    const bool ready =
        fabric.state == gpu::kNvmlFabricCompleted && fabric.status == gpu::kNvmlSuccess;
    Add("fabric manager", !ready, Probe::FAILED,
        ready ? "registered" : "the GPU has not registered with it",
        "check that nvidia-fabricmanager runs, and matches the driver");
  }

  // Some boards leave links unused by design, so only a comparison with peers means anything.
  std::string CountLinks() {
    int up = 0;
    for (unsigned link = 0; link < gpu::kNvmlLinksMax; ++link) {
      int state = 0;
      const int code = CallNvml(nvml_.nvmlDeviceGetNvLinkState, device_, link, &state);
      if (link == 0 && !Answered("NVLink", code)) return "0";
      if (code == gpu::kNvmlSuccess && state != 0) ++up;
    }
    Add("NVLink", up == 0, Probe::WARNING, absl::StrCat(up, " up"),
        "unless it has no bridge or switch, reset the GPU");
    return absl::StrCat(up);
  }

  const gpu::NvmlFunctions& nvml_;
  const int index_;
  Node& node_;
  nvmlDevice_st* device_ = nullptr;
};

}  // namespace

void ProbeGpus(uint64_t bytes_needed, Node& node) {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (library == nullptr) {
    AddProbe(node, "GPU health", Probe::SKIPPED, "libnvidia-ml.so.1 cannot be loaded");
    return;
  }
  gpu::NvmlFunctions nvml;
#define MUSTER_LOAD(symbol, ...) \
  nvml.symbol = reinterpret_cast<decltype(nvml.symbol)>(dlsym(library, #symbol));
  MUSTER_NVML_FUNCTIONS(MUSTER_LOAD)
#undef MUSTER_LOAD
  if (const int code = CallNvml(nvml.nvmlInit_v2); code != gpu::kNvmlSuccess) {
    AddProbe(node, "GPU health", Probe::SKIPPED, NvmlReason(nvml, code));
    return;
  }
  if (std::array<char, 96> version{};
      CallNvml(nvml.nvmlSystemGetDriverVersion, version.data(),
               static_cast<unsigned>(version.size() - 1)) == gpu::kNvmlSuccess) {
    (*node.mutable_traits())["the driver"] = Printable(version.data());
  }
  std::vector<std::string> links;
  links.reserve(static_cast<size_t>(node.gpus_size()));
  for (int index = 0; index < node.gpus_size(); ++index)
    links.push_back(GpuProber(nvml, index, node).Run(bytes_needed));
  (*node.mutable_traits())["NVLinks up, by GPU"] = absl::StrJoin(links, " ");
}

}  // namespace muster::check
