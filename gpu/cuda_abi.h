// Declares the part of the CUDA driver's C interface that muster calls, so that muster builds
// without the CUDA Toolkit. CudaDriver loads the functions at run time, and
// tests/gpu/abi/abi_test.cc compares these declarations with the real cuda.h.
//
// These are plain values and constants, which any thread may use.
#pragma once

#include <array>
#include <cstddef>

// The handles are opaque, and are the same types that the real header uses.
struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUmod_st;
struct CUstream_st;

namespace muster::gpu {

using DevicePointer = unsigned long long;  // NOLINT(google-runtime-int): CUdeviceptr.

struct GpuUuid {
  std::array<char, 16> bytes;
};

inline constexpr int kCudaSuccess = 0;
inline constexpr int kCudaOutOfMemory = 2;
inline constexpr int kCudaStubLibrary = 34;
inline constexpr int kCudaNoDevice = 100;
inline constexpr int kCudaNoPtxCompiler = 221;
inline constexpr int kCudaUnsupportedPtx = 222;
inline constexpr int kCudaPtxCompilerDisabled = 223;
inline constexpr int kCudaNotReady = 600;
inline constexpr int kCudaPeerAccessAlreadyEnabled = 704;
inline constexpr int kCudaSystemNotReady = 802;
inline constexpr int kCudaDriverMismatch = 803;
inline constexpr int kCudaCompatibilityUnsupported = 804;
inline constexpr unsigned kCudaStreamNonBlocking = 1;
// Attributes for cuDeviceGetAttribute.
inline constexpr int kCudaMultiprocessorCount = 16;
inline constexpr int kCudaIntegrated = 18;
inline constexpr int kCudaCapabilityMajor = 75;
inline constexpr int kCudaCapabilityMinor = 76;

// The functions that muster calls, as F(symbol, result, parameters...). Enumerations are ints.
//
// Keep the _v2 suffixes: a name without its suffix resolves too, but to an older ABI.
// cuEventElapsedTime is the exception. It has the same ABI as its successor, which drivers before
// 570 lack.
// clang-format off
#define MUSTER_CUDA_FUNCTIONS(F)                                                                  \
  F(cuInit, int, unsigned)                                                                        \
  F(cuGetErrorString, int, int, const char**)                                                     \
  F(cuDeviceGetCount, int, int*)                                                                  \
  F(cuDeviceGet, int, int*, int)                                                                  \
  F(cuDeviceGetName, int, char*, int, int)                                                        \
  F(cuDeviceGetUuid_v2, int, GpuUuid*, int)                                                       \
  F(cuDeviceGetPCIBusId, int, char*, int, int)                                                    \
  F(cuDeviceGetAttribute, int, int*, int, int)                                                    \
  F(cuDeviceCanAccessPeer, int, int*, int, int)                                                   \
  F(cuDevicePrimaryCtxRetain, int, CUctx_st**, int)                                               \
  F(cuCtxSetCurrent, int, CUctx_st*)                                                              \
  F(cuCtxGetCurrent, int, CUctx_st**)                                                             \
  F(cuCtxGetDevice, int, int*)                                                                    \
  F(cuCtxSynchronize, int, void)                                                                  \
  F(cuCtxEnablePeerAccess, int, CUctx_st*, unsigned)                                              \
  F(cuMemGetInfo_v2, int, size_t*, size_t*)                                                       \
  F(cuMemAllocHost_v2, int, void**, size_t)                                                       \
  F(cuMemFreeHost, int, void*)                                                                    \
  F(cuMemAlloc_v2, int, DevicePointer*, size_t)                                                   \
  F(cuMemFree_v2, int, DevicePointer)                                                             \
  F(cuMemcpyHtoD_v2, int, DevicePointer, const void*, size_t)                                     \
  F(cuMemcpyDtoH_v2, int, void*, DevicePointer, size_t)                                           \
  F(cuMemcpyHtoDAsync_v2, int, DevicePointer, const void*, size_t, CUstream_st*)                  \
  F(cuMemcpyDtoHAsync_v2, int, void*, DevicePointer, size_t, CUstream_st*)                        \
  F(cuMemcpyPeerAsync, int, DevicePointer, CUctx_st*, DevicePointer, CUctx_st*, size_t,           \
    CUstream_st*)                                                                                 \
  F(cuModuleLoadData, int, CUmod_st**, const void*)                                               \
  F(cuModuleGetFunction, int, CUfunc_st**, CUmod_st*, const char*)                                \
  F(cuLaunchKernel, int, CUfunc_st*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,  \
    unsigned, CUstream_st*, void**, void**)                                                       \
  F(cuEventCreate, int, CUevent_st**, unsigned)                                                   \
  F(cuEventRecord, int, CUevent_st*, CUstream_st*)                                                \
  F(cuEventElapsedTime, int, float*, CUevent_st*, CUevent_st*)                                    \
  F(cuStreamCreate, int, CUstream_st**, unsigned)                                                 \
  F(cuStreamQuery, int, CUstream_st*)                                                             \
  F(cuStreamDestroy_v2, int, CUstream_st*)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define MUSTER_DECLARE_POINTER(symbol, result, ...) result (*symbol)(__VA_ARGS__) = nullptr;

struct CudaFunctions {
  MUSTER_CUDA_FUNCTIONS(MUSTER_DECLARE_POINTER)
};

#undef MUSTER_DECLARE_POINTER

}  // namespace muster::gpu
