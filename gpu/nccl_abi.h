// Declares the part of NCCL's C interface that muster calls, so that muster builds without NCCL.
// NcclLibrary loads the functions at run time, and tests/gpu/abi/abi_test.cc compares these
// declarations with the real nccl.h.
//
// These are plain values and constants, which any thread may use.
#pragma once

#include <array>
#include <cstddef>

// The handles are opaque, and are the same types that the real headers use.
struct ncclComm;
struct CUstream_st;

namespace muster::gpu {

// ncclUniqueId.
struct NcclId {
  std::array<char, 128> bytes;
};

// ncclConfig_t as it was in NCCL 2.14. NCCL uses defaults for the fields that are newer than
// `version`, so this struct suits every release. Stating a later version would make NCCL read past
// its end.
struct NcclConfig {
  size_t size = sizeof(NcclConfig);
  unsigned magic = 0xcafebeef;
  unsigned version = 21400;
  int blocking = 0;
};

inline constexpr int kNcclSuccess = 0;
inline constexpr int kNcclInvalidUsage = 5;
inline constexpr int kNcclRemoteError = 6;
inline constexpr int kNcclInProgress = 7;
inline constexpr int kNcclUint32 = 3;
inline constexpr int kNcclFloat32 = 7;
inline constexpr int kNcclSum = 0;

// The functions that muster calls, as F(symbol, result, parameters...). Enumerations are ints.
// clang-format off
#define MUSTER_NCCL_FUNCTIONS(F)                                                                  \
  F(ncclGetVersion, int, int*)                                                                    \
  F(ncclGetErrorString, const char*, int)                                                         \
  F(ncclGetLastError, const char*, ncclComm*)                                                     \
  F(ncclGetUniqueId, int, NcclId*)                                                                \
  F(ncclCommInitRankConfig, int, ncclComm**, int, NcclId, int, NcclConfig*)                       \
  F(ncclCommGetAsyncError, int, ncclComm*, int*)                                                  \
  F(ncclCommFinalize, int, ncclComm*)                                                             \
  F(ncclCommDestroy, int, ncclComm*)                                                              \
  F(ncclCommAbort, int, ncclComm*)                                                                \
  F(ncclAllReduce, int, const void*, void*, size_t, int, int, ncclComm*, CUstream_st*)            \
  F(ncclAllGather, int, const void*, void*, size_t, int, ncclComm*, CUstream_st*)                 \
  F(ncclReduceScatter, int, const void*, void*, size_t, int, int, ncclComm*, CUstream_st*)        \
  F(ncclBroadcast, int, const void*, void*, size_t, int, int, ncclComm*, CUstream_st*)

// These exist only in NCCL 2.23 and later, so their pointers may be null.
#define MUSTER_NCCL_OPTIONAL_FUNCTIONS(F)                                                         \
  F(ncclCommInitRankScalable, int, ncclComm**, int, int, int, NcclId*, NcclConfig*)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define MUSTER_DECLARE_POINTER(symbol, result, ...) result (*symbol)(__VA_ARGS__) = nullptr;

struct NcclFunctions {
  MUSTER_NCCL_FUNCTIONS(MUSTER_DECLARE_POINTER)
  MUSTER_NCCL_OPTIONAL_FUNCTIONS(MUSTER_DECLARE_POINTER)
};

#undef MUSTER_DECLARE_POINTER

}  // namespace muster::gpu
