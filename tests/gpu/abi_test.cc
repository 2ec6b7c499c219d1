// Holds gpu/abi.h against the real headers. A mismatch in a signature fails to compile.
#include "gpu/abi.h"

#include <cuda.h>
#include <gtest/gtest.h>
#include <nccl.h>

#include <cstddef>
#include <type_traits>

namespace muster::gpu {
namespace {

// What gpu/abi.h uses in place of each real type.
template <typename T>
struct Ours {
  using Type = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T>;
};
template <>
struct Ours<void> {
  using Type = void;
};
template <>
struct Ours<ncclUniqueId> {
  using Type = NcclId;
};
template <>
struct Ours<ncclConfig_t*> {
  using Type = NcclConfig*;
};
template <>
struct Ours<CUuuid> {
  using Type = GpuUuid;
};
template <>
struct Ours<ncclComm*> {
  using Type = ncclComm*;
};
template <>
struct Ours<CUctx_st*> {
  using Type = CUctx_st*;
};
template <>
struct Ours<CUstream_st*> {
  using Type = CUstream_st*;
};
template <>
struct Ours<const void*> {
  using Type = const void*;
};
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

#define MUSTER_TEXT(x) #x
#define MUSTER_EXPANDED(x) MUSTER_TEXT(x)

TEST(Abi, NoCudaFunctionIsLoadedUnderALegacyName) {
  // cuda.h redefines a legacy name as its successor's.
#define MUSTER_CHECK_NAME(symbol, ...) EXPECT_STREQ(#symbol, MUSTER_EXPANDED(symbol));
  MUSTER_CUDA_FUNCTIONS(MUSTER_CHECK_NAME)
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
}

}  // namespace
}  // namespace muster::gpu
