// Compares gpu/cuda_abi.h, gpu/nccl_abi.h and gpu/nvml_abi.h with NVIDIA's real headers. A mismatch
// in a function's signature fails to compile.
#include <cuda.h>
#include <gtest/gtest.h>
#include <nccl.h>
#include <nvml.h>

#include <cstddef>
#include <type_traits>

#include "gpu/cuda_abi.h"
#include "gpu/nccl_abi.h"
#include "gpu/nvml_abi.h"

// cuda.h redefines this name as that of a successor, which older drivers lack. The two functions
// have the same signature.
#undef cuEventElapsedTime
#if CUDA_VERSION >= 13000
decltype(cuEventElapsedTime_v2) cuEventElapsedTime;
#endif

namespace muster::gpu {
namespace {

// Maps each real type to the one that muster's declarations use in its place.
template <typename T>
struct Ours {
  using Type = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T>;
};
#define MUSTER_USES(real, ours) \
  template <>                   \
  struct Ours<real> {           \
    using Type = ours;          \
  };
MUSTER_USES(void, void)
MUSTER_USES(const void*, const void*)
MUSTER_USES(ncclUniqueId, NcclId)
MUSTER_USES(ncclConfig_t*, NcclConfig*)
MUSTER_USES(ncclComm*, ncclComm*)
MUSTER_USES(CUuuid, GpuUuid)
MUSTER_USES(CUctx_st*, CUctx_st*)
MUSTER_USES(CUevent_st*, CUevent_st*)
MUSTER_USES(CUfunc_st*, CUfunc_st*)
MUSTER_USES(CUmod_st*, CUmod_st*)
MUSTER_USES(CUstream_st*, CUstream_st*)
MUSTER_USES(nvmlDevice_st*, nvmlDevice_st*)
MUSTER_USES(nvmlMemory_t, NvmlMemory)
MUSTER_USES(nvmlGpuFabricInfo_t, NvmlFabric)
MUSTER_USES(nvmlFieldValue_t, NvmlField)
MUSTER_USES(nvmlEccSramErrorStatus_t, NvmlSramErrors)
MUSTER_USES(nvmlProcessInfo_t, void)
template <typename T>
struct Ours<T*> {
  using Type = typename Ours<T>::Type*;
};
template <typename Result, typename... Parameters>
struct Ours<Result(Parameters...)> {
  using Type = typename Ours<Result>::Type(typename Ours<Parameters>::Type...);
};

#define MUSTER_CHECK_SIGNATURE(symbol, result, ...) \
  static_assert(std::is_same_v<Ours<decltype(::symbol)>::Type, result(__VA_ARGS__)>, #symbol);
MUSTER_NCCL_FUNCTIONS(MUSTER_CHECK_SIGNATURE)
#if NCCL_VERSION_CODE >= 22300
MUSTER_NCCL_OPTIONAL_FUNCTIONS(MUSTER_CHECK_SIGNATURE)
#endif
MUSTER_CUDA_FUNCTIONS(MUSTER_CHECK_SIGNATURE)
// muster calls some deprecated functions, because older drivers have no others.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
MUSTER_NVML_FUNCTIONS(MUSTER_CHECK_SIGNATURE)

#define MUSTER_TEXT(x) #x
#define MUSTER_EXPANDED(x) MUSTER_TEXT(x)

TEST(Abi, NoCudaFunctionIsLoadedUnderALegacyName) {
  // cuda.h redefines a legacy name as its successor's.
#define MUSTER_CHECK_NAME(symbol, ...) EXPECT_STREQ(#symbol, MUSTER_EXPANDED(symbol));
  MUSTER_CUDA_FUNCTIONS(MUSTER_CHECK_NAME)
  MUSTER_NVML_FUNCTIONS(MUSTER_CHECK_NAME)
}

TEST(Abi, StructsHaveTheRealLayout) {
  EXPECT_EQ(sizeof(NcclId), sizeof(ncclUniqueId));
  EXPECT_EQ(sizeof(GpuUuid), sizeof(CUuuid));
  EXPECT_EQ(offsetof(NcclConfig, size), offsetof(ncclConfig_t, size));
  EXPECT_EQ(offsetof(NcclConfig, magic), offsetof(ncclConfig_t, magic));
  EXPECT_EQ(offsetof(NcclConfig, version), offsetof(ncclConfig_t, version));
  EXPECT_EQ(offsetof(NcclConfig, blocking), offsetof(ncclConfig_t, blocking));
  const ncclConfig_t real = NCCL_CONFIG_INITIALIZER;
  EXPECT_EQ(NcclConfig().magic, real.magic);
  EXPECT_LE(NcclConfig().size, real.size);
}

TEST(Abi, ConstantsHaveTheRealValues) {
  EXPECT_EQ(kNcclSuccess, ncclSuccess);
  EXPECT_EQ(kNcclRemoteError, ncclRemoteError);
  EXPECT_EQ(kNcclInProgress, ncclInProgress);
  EXPECT_EQ(kNcclUint32, ncclUint32);
  EXPECT_EQ(kNcclSum, ncclSum);
  EXPECT_EQ(kCudaSuccess, CUDA_SUCCESS);
  EXPECT_EQ(kCudaOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(kCudaStubLibrary, CUDA_ERROR_STUB_LIBRARY);
  EXPECT_EQ(kCudaNoDevice, CUDA_ERROR_NO_DEVICE);
  EXPECT_EQ(kCudaNotReady, CUDA_ERROR_NOT_READY);
  EXPECT_EQ(kCudaSystemNotReady, CUDA_ERROR_SYSTEM_NOT_READY);
  EXPECT_EQ(kCudaDriverMismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
  EXPECT_EQ(kCudaStreamNonBlocking, CU_STREAM_NON_BLOCKING);
  EXPECT_EQ(kNcclInvalidUsage, ncclInvalidUsage);
  EXPECT_EQ(kNcclFloat32, ncclFloat32);
  EXPECT_EQ(kCudaNoPtxCompiler, CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
  EXPECT_EQ(kCudaUnsupportedPtx, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  EXPECT_EQ(kCudaPtxCompilerDisabled, CUDA_ERROR_JIT_COMPILATION_DISABLED);
  EXPECT_EQ(kCudaPeerAccessAlreadyEnabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  EXPECT_EQ(kCudaCompatibilityUnsupported, CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE);
  EXPECT_EQ(kCudaMultiprocessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  EXPECT_EQ(kCudaIntegrated, CU_DEVICE_ATTRIBUTE_INTEGRATED);
  EXPECT_EQ(kCudaCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  EXPECT_EQ(kCudaCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

TEST(Abi, NvmlStructsHaveTheRealLayout) {
  EXPECT_EQ(sizeof(NvmlMemory), sizeof(nvmlMemory_t));
  EXPECT_EQ(offsetof(NvmlMemory, free), offsetof(nvmlMemory_t, free));
  EXPECT_EQ(sizeof(NvmlFabric), sizeof(nvmlGpuFabricInfo_t));
  EXPECT_EQ(offsetof(NvmlFabric, status), offsetof(nvmlGpuFabricInfo_t, status));
  EXPECT_EQ(offsetof(NvmlFabric, clique), offsetof(nvmlGpuFabricInfo_t, cliqueId));
  EXPECT_EQ(offsetof(NvmlFabric, state), offsetof(nvmlGpuFabricInfo_t, state));
  EXPECT_EQ(sizeof(NvmlField), sizeof(nvmlFieldValue_t));
  EXPECT_EQ(offsetof(NvmlField, scope), offsetof(nvmlFieldValue_t, scopeId));
  EXPECT_EQ(offsetof(NvmlField, type), offsetof(nvmlFieldValue_t, valueType));
  EXPECT_EQ(offsetof(NvmlField, result), offsetof(nvmlFieldValue_t, nvmlReturn));
  EXPECT_EQ(offsetof(NvmlField, value), offsetof(nvmlFieldValue_t, value));
  EXPECT_EQ(NvmlSramErrors().version, nvmlEccSramErrorStatus_v1);
  EXPECT_EQ(offsetof(NvmlSramErrors, threshold_exceeded),
            offsetof(nvmlEccSramErrorStatus_t, bThresholdExceeded));
}

TEST(Abi, NvmlConstantsHaveTheRealValues) {
  EXPECT_EQ(kNvmlNotSupported, NVML_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(kNvmlInsufficientSize, NVML_ERROR_INSUFFICIENT_SIZE);
  EXPECT_EQ(kNvmlInsufficientPower, NVML_ERROR_INSUFFICIENT_POWER);
  EXPECT_EQ(kNvmlInterruptIssue, NVML_ERROR_IRQ_ISSUE);
  EXPECT_EQ(kNvmlFunctionNotFound, NVML_ERROR_FUNCTION_NOT_FOUND);
  EXPECT_EQ(kNvmlCorruptedInforom, NVML_ERROR_CORRUPTED_INFOROM);
  EXPECT_EQ(kNvmlGpuLost, NVML_ERROR_GPU_IS_LOST);
  EXPECT_EQ(kNvmlResetRequired, NVML_ERROR_RESET_REQUIRED);
  EXPECT_EQ(kNvmlUnknownError, NVML_ERROR_UNKNOWN);
  EXPECT_EQ(kNvmlUncorrected, NVML_MEMORY_ERROR_TYPE_UNCORRECTED);
  EXPECT_EQ(kNvmlVolatile, NVML_VOLATILE_ECC);
  EXPECT_EQ(kNvmlFabricNotSupported, NVML_GPU_FABRIC_STATE_NOT_SUPPORTED);
  EXPECT_EQ(kNvmlFabricCompleted, NVML_GPU_FABRIC_STATE_COMPLETED);
  EXPECT_EQ(kNvmlLinkToSwitch, NVML_NVLINK_DEVICE_TYPE_SWITCH);
  EXPECT_EQ(kNvmlLinkReplays, NVML_NVLINK_ERROR_DL_REPLAY);
  EXPECT_EQ(kNvmlLinkRecoveries, NVML_NVLINK_ERROR_DL_RECOVERY);
  EXPECT_EQ(kNvmlLinkControlCrcErrors, NVML_NVLINK_ERROR_DL_CRC_FLIT);
  EXPECT_EQ(kNvmlLinkDataCrcErrors, NVML_NVLINK_ERROR_DL_CRC_DATA);
  EXPECT_EQ(kNvmlFieldLinkReceiveErrors, NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS);
  EXPECT_EQ(kNvmlFieldLinkRecoveries, NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS);
  EXPECT_EQ(kNvmlFieldRecoveryAction, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION);
  EXPECT_EQ(kNvmlUnsignedInt, NVML_VALUE_TYPE_UNSIGNED_INT);
  EXPECT_EQ(kNvmlHarmfulThrottling, nvmlClocksThrottleReasonHwSlowdown |
                                        nvmlClocksEventReasonSwThermalSlowdown |
                                        nvmlClocksThrottleReasonHwThermalSlowdown |
                                        nvmlClocksThrottleReasonHwPowerBrakeSlowdown);
  EXPECT_GE(kNvmlLinksMax, NVML_NVLINK_MAX_LINKS);
}

}  // namespace
}  // namespace muster::gpu
