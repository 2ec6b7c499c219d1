// The part of NVML's interface that muster calls, loaded at run time like the rest of gpu/abi.h.
#pragma once

#include <array>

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

inline constexpr int kNvmlSuccess = 0;
inline constexpr int kNvmlNotSupported = 3;
inline constexpr int kNvmlInsufficientSize = 7;
inline constexpr int kNvmlFunctionNotFound = 13;
inline constexpr int kNvmlGpuLost = 15;
inline constexpr int kNvmlResetRequired = 16;
inline constexpr int kNvmlUncorrected = 1;
inline constexpr int kNvmlVolatile = 0;
inline constexpr unsigned char kNvmlFabricNotSupported = 0;
inline constexpr unsigned char kNvmlFabricCompleted = 3;
inline constexpr unsigned kNvmlLinksMax = 36;
// Slowdowns for heat or power faults. Idling and the power cap are normal.
inline constexpr NvmlCount kNvmlHarmfulThrottling = 0x8 | 0x20 | 0x40 | 0x80;

// F(symbol, result, parameters...). Any may be missing from an older or a newer driver.
// clang-format off
#define MUSTER_NVML_FUNCTIONS(F)                                                                  \
  F(nvmlInit_v2, int, void)                                                                       \
  F(nvmlErrorString, const char*, int)                                                            \
  F(nvmlSystemGetDriverVersion, int, char*, unsigned)                                             \
  F(nvmlDeviceGetHandleByUUID, int, const char*, nvmlDevice_st**)                                 \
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
