// A test double of libnvidia-ml, modelled on nvml.h, for muster and for the real NCCL.
// simulated_machine.h says how tests control it.
//
// Faults:
//   ecc             the GPU has uncorrected memory errors
//   remap           a remapping of memory rows is pending
//   sram            SRAM errors have exceeded their threshold
//   retired         a retirement of memory pages is pending
//   inforom         the InfoROM is corrupt
//   recovery        the driver asks for a recovery action
//   lost, dropped   looking the GPU up fails: as "GPU is lost", or with an unknown error
//   no-power        looking the GPU up fails for lack of external power
//   hot             the GPU is throttled for heat
//   hot-under-load  the same, but only from a process's second query on
//   narrow          the PCIe link is x4 instead of x16
//   fabric          the GPU has not finished registering with the NVLink fabric
//   busy            other processes are using the GPU
//   full            almost no memory is free
//   nvlink          two NVLinks are down
//   no-nvlinks      all NVLinks are down
//   nvlink-flaps    one link's count of recoveries is higher each time that it is read
//   nvlink-crc      the same for its count of CRC errors
//   old             the queries for ECC errors and remapped rows are not supported
#include <cstring>

#include "gpu/nvml_abi.h"
#include "tests/gpu/doubles/simulated_machine.h"

struct nvmlDevice_st {
  int card;
  bool is_mig_instance;
};

namespace {

namespace gpu = muster::gpu;

constexpr int kInvalidArgument = 2;
constexpr int kNotFound = 6;
constexpr int kVersionMismatch = 25;
constexpr unsigned kLinksPerCard = 18;

bool HasFault(const std::string& fault, const nvmlDevice_st* device) {
  return doubles::HasFault(fault, device->card);
}

bool UsesMig() { return doubles::EnvInt("DOUBLE_MIG", 0) != 0; }

int Lookup(int card, bool mig_instance, nvmlDevice_st** device) {
  static std::array<nvmlDevice_st, 128> handles;
  if (card < 0 || card >= doubles::CardCount()) return kNotFound;
  *device =
      &(handles.at(static_cast<size_t>(2 * card) + (mig_instance ? 1 : 0)) = {card, mig_instance});
  if (HasFault("dropped", *device)) return gpu::kNvmlUnknownError;
  if (HasFault("no-power", *device)) return gpu::kNvmlInsufficientPower;
  return HasFault("lost", *device) ? gpu::kNvmlGpuLost : 0;
}

// Returns the code of a call that only a whole card answers, and a MIG instance refuses.
int OnCard(const nvmlDevice_st* device) { return device->is_mig_instance ? kInvalidArgument : 0; }

int OnNewCard(const nvmlDevice_st* device) {
  return HasFault("old", device) ? gpu::kNvmlNotSupported : OnCard(device);
}

bool IsLinkUp(const nvmlDevice_st* device, unsigned link) {
  const int up = HasFault("no-nvlinks", device)
                     ? 0
                     : doubles::NvlinkCount() - (HasFault("nvlink", device) ? 2 : 0);
  return static_cast<int>(link) < up;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVML's names.
extern "C" {

int nvmlInit_v2() { return 0; }

const char* nvmlErrorString(int code) {
  switch (code) {
    case gpu::kNvmlNotSupported:
      return "Not Supported";
    case gpu::kNvmlInsufficientPower:
      return "Insufficient External Power";
    case gpu::kNvmlGpuLost:
      return "GPU is lost";
    default:
      return code == gpu::kNvmlUnknownError ? "Unknown Error" : "an error from the test double";
  }
}

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  std::snprintf(text, size, "%s", doubles::EnvString("DOUBLE_DRIVER", "580.1").c_str());
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = static_cast<unsigned>(doubles::CardCount());
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_st** device) {
  return Lookup(static_cast<int>(index), false, device);
}

// Under MIG, the UUID that CUDA gives is the instance's, and no card has it.
int nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_st** device) {
  if (std::strncmp(uuid, UsesMig() ? "MIG-" : "GPU-", 4) != 0) return kNotFound;
  return Lookup(std::stoi(uuid + std::strlen(uuid) - 2, nullptr, 16), UsesMig(), device);
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_st* instance, nvmlDevice_st** device) {
  return instance->is_mig_instance ? Lookup(instance->card, false, device) : kInvalidArgument;
}

int nvmlDeviceSetCpuAffinity(nvmlDevice_st* device) { return OnCard(device); }

int nvmlDeviceGetMemoryInfo(nvmlDevice_st* device, gpu::NvmlMemory* memory) {
  constexpr int kNoPermission = 4;
  memory->total = gpu::NvmlCount{device->is_mig_instance ? 10U : 80U} << 30U;
  memory->free = HasFault("full", device) ? 1024 : memory->total - (1U << 29U);
  return UsesMig() && !device->is_mig_instance ? kNoPermission : 0;
}

int nvmlDeviceGetTotalEccErrors(nvmlDevice_st* device, int type, int counter,
                                gpu::NvmlCount* count) {
  // Every other counter is above zero, because corrected errors and lifetime totals must not count
  // as a fault.
  *count = type != gpu::kNvmlUncorrected || counter != gpu::kNvmlVolatile || HasFault("ecc", device)
               ? 3
               : 0;
  return OnNewCard(device);
}

int nvmlDeviceGetRemappedRows(nvmlDevice_st* device, unsigned* corrected, unsigned* uncorrected,
                              unsigned* pending, unsigned* failed) {
  *corrected = *uncorrected = 1;
  *pending = HasFault("remap", device) ? 1 : 0;
  *failed = 0;
  return OnNewCard(device);
}

int nvmlDeviceGetSramEccErrorStatus(nvmlDevice_st* device, gpu::NvmlSramErrors* errors) {
  errors->threshold_exceeded = HasFault("sram", device) ? 1 : 0;
  return errors->version == 0x1000068 ? OnCard(device) : kVersionMismatch;
}

// Cards that remap rows do not retire pages.
int nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_st* device, int* pending) {
  *pending = 1;
  return HasFault("retired", device) ? 0 : gpu::kNvmlNotSupported;
}

int nvmlDeviceValidateInforom(nvmlDevice_st* device) {
  return HasFault("inforom", device) ? gpu::kNvmlCorruptedInforom : OnCard(device);
}

// The call succeeds even where a field does not.
int nvmlDeviceGetFieldValues(nvmlDevice_st* device, int count, gpu::NvmlField* fields) {
  for (gpu::NvmlField* field = fields; field != fields + count; ++field) {
    field->result = field->id == gpu::kNvmlFieldRecoveryAction ? 0 : gpu::kNvmlNotSupported;
    field->type = gpu::kNvmlUnsignedInt;
    // Only the member of the union that `type` names is written.
    field->value = uint64_t{0xdead} << 32U | (HasFault("recovery", device) ? 1U : 0U);
  }
  return OnCard(device);
}

// This function exists only under its older name, as before driver 535. The harmless reasons,
// idling and the power cap, are always set.
int nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_st* device, gpu::NvmlCount* reasons) {
  static std::array<bool, 64> seen;
  const bool warm = std::exchange(seen.at(static_cast<size_t>(device->card)), true);
  *reasons = HasFault("hot", device) || (warm && HasFault("hot-under-load", device)) ? 0x45 : 0x5;
  return OnCard(device);
}

int nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_st* device, unsigned* width) {
  *width = HasFault("narrow", device) ? 4 : 16;
  return OnCard(device);
}

int nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_st* device, unsigned* width) {
  *width = 16;
  return OnCard(device);
}

// A PCIe card without a bridge has links, and they are all down.
int nvmlDeviceGetNvLinkState(nvmlDevice_st* device, unsigned link, int* state) {
  *state = IsLinkUp(device, link) ? 1 : 0;
  return link < kLinksPerCard ? OnCard(device) : kInvalidArgument;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_st* device, unsigned link, int* type) {
  *type = gpu::kNvmlLinkToSwitch;
  return IsLinkUp(device, link) ? OnCard(device) : gpu::kNvmlNotSupported;
}

int nvmlDeviceGetNvLinkErrorCounter(nvmlDevice_st* device, unsigned link, int counter,
                                    gpu::NvmlCount* value) {
  const char* fault = counter == gpu::kNvmlLinkRecoveries      ? "nvlink-flaps"
                      : counter == gpu::kNvmlLinkDataCrcErrors ? "nvlink-crc"
                                                               : "none";
  // The counter starts above zero, because errors from before the check must not count as a fault.
  *value = 7;
  if (link == 3 && HasFault(fault, device))
    *value += doubles::CountCall(fault + std::to_string(device->card));
  return IsLinkUp(device, link) ? OnCard(device) : gpu::kNvmlNotSupported;
}

int nvmlDeviceGetGpuFabricInfo(nvmlDevice_st* device, gpu::NvmlFabric* fabric) {
  constexpr unsigned char kInProgress = 2;
  fabric->state = HasFault("fabric", device) ? kInProgress : gpu::kNvmlFabricCompleted;
  fabric->status = doubles::NvlinkCount() == 0 ? gpu::kNvmlNotSupported : 0;
  fabric->clique = static_cast<unsigned>(doubles::EnvInt("DOUBLE_CLIQUE", 0));
  fabric->cluster.fill(fabric->clique != 0 ? 0xab : 0);
  return OnCard(device);
}

int nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_st* device, unsigned* count,
                                            void* /*list*/) {
  *count = HasFault("busy", device) ? 2 : 0;
  return *count > 0 ? gpu::kNvmlInsufficientSize : 0;
}

// The rest are for the real NCCL, which sees PCIe cards that cannot reach each other.

int nvmlInit() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetCount(unsigned* count) { return nvmlDeviceGetCount_v2(count); }

int nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_st** device) {
  return nvmlDeviceGetHandleByIndex_v2(index, device);
}

int nvmlDeviceGetHandleByPciBusId(const char* bus_id, nvmlDevice_st** device) {
  return Lookup(std::stoi(std::strchr(bus_id, ':') + 1, nullptr, 16) - doubles::kFirstBus, false,
                device);
}

int nvmlDeviceGetIndex(nvmlDevice_st* device, unsigned* index) {
  *index = static_cast<unsigned>(device->card);
  return 0;
}

int nvmlDeviceGetCudaComputeCapability(nvmlDevice_st* /*device*/, int* major, int* minor) {
  *major = 8;
  *minor = 0;
  return 0;
}

int nvmlDeviceGetP2PStatus(nvmlDevice_st* /*a*/, nvmlDevice_st* /*b*/, int /*kind*/, int* status) {
  constexpr int kP2pNotSupported = 5;
  *status = kP2pNotSupported;
  return 0;
}

int nvmlDeviceGetNvLinkRemotePciInfo() { return gpu::kNvmlNotSupported; }
int nvmlDeviceGetNvLinkCapability() { return gpu::kNvmlNotSupported; }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
