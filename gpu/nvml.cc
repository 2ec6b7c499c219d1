#include "gpu/nvml.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"

namespace muster::gpu {

absl::StatusOr<Nvml> Nvml::Load() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (library == nullptr) return Failure("libnvidia-ml.so.1 cannot be loaded");
  Nvml nvml;
#define MUSTER_LOAD(symbol, ...) \
  nvml.symbol = reinterpret_cast<decltype(nvml.symbol)>(dlsym(library, #symbol));
  MUSTER_NVML_FUNCTIONS(MUSTER_LOAD)
#undef MUSTER_LOAD
  if (const int code = CallNvml(nvml.nvmlInit_v2); code != kNvmlSuccess) {
    return Failure(nvml.Explain(code));
  }
  return nvml;
}

std::string Nvml::Explain(int code) const {
  return nvmlErrorString != nullptr ? absl::StrCat("NVML says ", Printable(nvmlErrorString(code)))
                                    : absl::StrCat("NVML error ", code);
}

int Nvml::Find(const std::string& uuid, NvmlGpu& gpu) const {
  const std::string digits = uuid.substr(uuid.find('-') + 1);
  gpu.uuid = "GPU-" + digits;
  const int code = CallNvml(nvmlDeviceGetHandleByUUID, gpu.uuid.c_str(), &gpu.card);
  gpu.instance = gpu.card;
  // CUDA gives a MIG instance's own UUID, and does not say that it is one.
  const std::string mig_uuid = "MIG-" + digits;
  if (code == kNvmlSuccess ||
      CallNvml(nvmlDeviceGetHandleByUUID, mig_uuid.c_str(), &gpu.instance) != kNvmlSuccess) {
    return code;
  }
  gpu.uuid = mig_uuid;
  return CallNvml(nvmlDeviceGetDeviceHandleFromMigDeviceHandle, gpu.instance, &gpu.card);
}

int Nvml::ReadField(nvmlDevice_st* card, unsigned id, unsigned scope, uint64_t& value) const {
  NvmlField field{};
  field.id = id;
  field.scope = scope;
  const int code = CallNvml(nvmlDeviceGetFieldValues, card, 1, &field);
  value = field.type == kNvmlUnsignedInt ? field.value & UINT32_MAX : field.value;
  return code != kNvmlSuccess ? code : field.result;
}

int Nvml::ReadHarmfulThrottling(nvmlDevice_st* card, NvmlCount& reasons) const {
  // The function was renamed in driver 535.
  const int code = CallNvml(nvmlDeviceGetCurrentClocksEventReasons != nullptr
                                ? nvmlDeviceGetCurrentClocksEventReasons
                                : nvmlDeviceGetCurrentClocksThrottleReasons,
                            card, &reasons);
  reasons &= kNvmlHarmfulThrottling;
  return code;
}

}  // namespace muster::gpu
