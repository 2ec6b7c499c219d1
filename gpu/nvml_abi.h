// Declares the part of NVML's C interface that muster calls, so that muster builds without it. Nvml
// loads the functions at run time, and tests/gpu/abi/abi_test.cc compares these declarations with
// the real nvml.h.
//
// These are plain values and constants, which any thread may use.
#pragma once

#include <array>
#include <cstdint>

struct nvmlDevice_st;

namespace muster::gpu {

using NvmlCount = unsigned long long;  // NOLINT(google-runtime-int): NVML's own type.

struct NvmlMemory {
  NvmlCount total;
  NvmlCount free;
  NvmlCount used;
};

struct NvmlFabric {
  std::array<unsigned char, 16> cluster;
  int status;
  unsigned clique;
  unsigned char state;
};

struct NvmlField {
  unsigned id;
  unsigned scope;
  int64_t timestamp;
  int64_t latency;
  int type;
  int result;
  // In nvml.h this is a union, whose narrower members are the low bytes of this number.
  uint64_t value;
};

struct NvmlSramErrors {
  unsigned version = sizeof(NvmlSramErrors) | 1U << 24U;
  std::array<NvmlCount, 11> counts = {};
  unsigned threshold_exceeded = 0;
};

inline constexpr int kNvmlSuccess = 0;
inline constexpr int kNvmlNotSupported = 3;
inline constexpr int kNvmlInsufficientSize = 7;
inline constexpr int kNvmlInsufficientPower = 8;
inline constexpr int kNvmlInterruptIssue = 11;
inline constexpr int kNvmlFunctionNotFound = 13;
inline constexpr int kNvmlCorruptedInforom = 14;
inline constexpr int kNvmlGpuLost = 15;
inline constexpr int kNvmlResetRequired = 16;
inline constexpr int kNvmlUnknownError = 999;
inline constexpr int kNvmlUncorrected = 1;
inline constexpr int kNvmlVolatile = 0;
inline constexpr unsigned char kNvmlFabricNotSupported = 0;
inline constexpr unsigned char kNvmlFabricCompleted = 3;
inline constexpr unsigned kNvmlLinksMax = 36;
inline constexpr int kNvmlLinkToSwitch = 2;
// Counters for nvmlDeviceGetNvLinkErrorCounter, which GPUs up to Hopper have.
inline constexpr int kNvmlLinkReplays = 0;
inline constexpr int kNvmlLinkRecoveries = 1;
inline constexpr int kNvmlLinkControlCrcErrors = 2;
inline constexpr int kNvmlLinkDataCrcErrors = 3;
// Values of NvmlField::id. The two for links are Blackwell's NVLink error counters, and take the
// link's number as their scope.
inline constexpr unsigned kNvmlFieldLinkReceiveErrors = 208;
inline constexpr unsigned kNvmlFieldLinkRecoveries = 215;
inline constexpr unsigned kNvmlFieldRecoveryAction = 230;
inline constexpr int kNvmlUnsignedInt = 1;
// The throttling reasons that mean overheating or a power fault. Throttling because the GPU is idle
// or at its power cap is normal.
inline constexpr NvmlCount kNvmlHarmfulThrottling = 0x8 | 0x20 | 0x40 | 0x80;

// The functions that muster calls, as F(symbol, result, parameters...). An older or a newer driver
// may lack any of them.
// clang-format off
#define MUSTER_NVML_FUNCTIONS(F)                                                                  \
  F(nvmlInit_v2, int, void)                                                                       \
  F(nvmlErrorString, const char*, int)                                                            \
  F(nvmlSystemGetDriverVersion, int, char*, unsigned)                                             \
  F(nvmlDeviceGetHandleByUUID, int, const char*, nvmlDevice_st**)                                 \
  F(nvmlDeviceGetCount_v2, int, unsigned*)                                                        \
  F(nvmlDeviceGetHandleByIndex_v2, int, unsigned, nvmlDevice_st**)                                \
  F(nvmlDeviceGetDeviceHandleFromMigDeviceHandle, int, nvmlDevice_st*, nvmlDevice_st**)           \
  F(nvmlDeviceSetCpuAffinity, int, nvmlDevice_st*)                                                \
  F(nvmlDeviceGetFieldValues, int, nvmlDevice_st*, int, NvmlField*)                               \
  F(nvmlDeviceGetSramEccErrorStatus, int, nvmlDevice_st*, NvmlSramErrors*)                        \
  F(nvmlDeviceGetRetiredPagesPendingStatus, int, nvmlDevice_st*, int*)                            \
  F(nvmlDeviceValidateInforom, int, nvmlDevice_st*)                                               \
  F(nvmlDeviceGetNvLinkRemoteDeviceType, int, nvmlDevice_st*, unsigned, int*)                     \
  F(nvmlDeviceGetNvLinkErrorCounter, int, nvmlDevice_st*, unsigned, int, NvmlCount*)              \
  F(nvmlDeviceGetMemoryInfo, int, nvmlDevice_st*, NvmlMemory*)                                    \
  F(nvmlDeviceGetTotalEccErrors, int, nvmlDevice_st*, int, int, NvmlCount*)                       \
  F(nvmlDeviceGetRemappedRows, int, nvmlDevice_st*, unsigned*, unsigned*, unsigned*, unsigned*)   \
  F(nvmlDeviceGetCurrentClocksEventReasons, int, nvmlDevice_st*, NvmlCount*)                      \
  F(nvmlDeviceGetCurrentClocksThrottleReasons, int, nvmlDevice_st*, NvmlCount*)                   \
  F(nvmlDeviceGetCurrPcieLinkWidth, int, nvmlDevice_st*, unsigned*)                               \
  F(nvmlDeviceGetMaxPcieLinkWidth, int, nvmlDevice_st*, unsigned*)                                \
  F(nvmlDeviceGetNvLinkState, int, nvmlDevice_st*, unsigned, int*)                                \
  F(nvmlDeviceGetGpuFabricInfo, int, nvmlDevice_st*, NvmlFabric*)                                 \
  F(nvmlDeviceGetComputeRunningProcesses_v3, int, nvmlDevice_st*, unsigned*, void*)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define MUSTER_DECLARE_POINTER(symbol, result, ...) result (*symbol)(__VA_ARGS__) = nullptr;
struct NvmlFunctions {
  MUSTER_NVML_FUNCTIONS(MUSTER_DECLARE_POINTER)
};
#undef MUSTER_DECLARE_POINTER

}  // namespace muster::gpu
