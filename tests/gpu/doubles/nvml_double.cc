// A test double of libnvidia-ml. See doubles.h. Its faults are planted by GPU, not by rank:
//   ecc, remap, hot, narrow, nvlink, fabric, busy, full, lost, and `old`, for "not supported".
// DOUBLE_DRIVER sets the driver's version.
#include <cstdlib>
#include <cstring>

#include "gpu/nvml_abi.h"
#include "tests/gpu/doubles/doubles.h"

struct nvmlDevice_st {
  long index;  // NOLINT(google-runtime-int): strtol's.
};

namespace {

namespace gpu = muster::gpu;

bool Has(const std::string& fault, const nvmlDevice_st* device) {
  return doubles::Listed(fault + "@" + std::to_string(device->index));
}

int Result(const nvmlDevice_st* device) { return Has("old", device) ? gpu::kNvmlNotSupported : 0; }

}  // namespace

extern "C" {

int nvmlInit_v2() { return 0; }
const char* nvmlErrorString(int code) {
  return code == gpu::kNvmlGpuLost ? "GPU is lost" : "Not Supported";
}

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  std::snprintf(text, size, "%s", doubles::Setting("DOUBLE_DRIVER", "580.1").c_str());
  return 0;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_st** device) {
  static nvmlDevice_st latest;
  latest.index = std::strtol(uuid + std::strlen(uuid) - 2, nullptr, 16);
  *device = &latest;
  return Has("lost", *device) ? gpu::kNvmlGpuLost : 0;
}

int nvmlDeviceGetMemoryInfo(nvmlDevice_st* device, gpu::NvmlMemory* memory) {
  memory->free = Has("full", device) ? 1024 : 1U << 30U;
  return 0;
}

int nvmlDeviceGetTotalEccErrors(nvmlDevice_st* device, int type, int counter,
                                gpu::NvmlCount* count) {
  // Corrected errors, and those of the GPU's whole life, are no fault.
  *count =
      type != gpu::kNvmlUncorrected || counter != gpu::kNvmlVolatile || Has("ecc", device) ? 3 : 0;
  return Result(device);
}

int nvmlDeviceGetRemappedRows(nvmlDevice_st* device, unsigned* corrected, unsigned* uncorrected,
                              unsigned* pending, unsigned* failed) {
  *corrected = *uncorrected = 1;
  *pending = Has("remap", device) ? 1 : 0;
  *failed = 0;
  return Result(device);
}

// Only the older of the two names, as before driver 535.
int nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_st* device, gpu::NvmlCount* reasons) {
  *reasons = Has("hot", device) ? 0x45 : 0x5;
  return 0;
}

int nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_st* device, unsigned* width) {
  *width = Has("narrow", device) ? 4 : 16;
  return 0;
}

int nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_st* /*device*/, unsigned* width) {
  *width = 16;
  return 0;
}

int nvmlDeviceGetNvLinkState(nvmlDevice_st* device, unsigned link, int* state) {
  *state = link < (Has("nvlink", device) ? 10U : 12U) ? 1 : 0;
  return link < 18 ? 0 : 2;
}

int nvmlDeviceGetGpuFabricInfo(nvmlDevice_st* device, gpu::NvmlFabric* fabric) {
  fabric->state = Has("fabric", device) ? 2 : gpu::kNvmlFabricCompleted;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_st* device, unsigned* count,
                                            void* /*list*/) {
  *count = Has("busy", device) ? 2 : 0;
  return *count > 0 ? gpu::kNvmlInsufficientSize : 0;
}
}
