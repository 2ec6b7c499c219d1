// What the test doubles of libcuda and libnccl share.
//
// The doubles compute on the host, and are stricter than the real libraries: misuse that might
// merely hang or corrupt on a GPU ends the process with "double: misuse". Tests steer them with:
//   DOUBLE_DIR           a folder that all ranks share, for their data and for calls.log
//   DOUBLE_GPUS          how many GPUs there are (default 1)
//   DOUBLE_HOST          makes UUIDs differ between pretended hosts
//   DOUBLE_CUINIT        the code that cuInit returns
//   DOUBLE_NCCL_VERSION  as ncclGetVersion gives it (default 22809)
//   DOUBLE_FAULTS        a list of FAULT@RANK, where RANK may be `*`, or `remote` for
//                        any rank of a communicator that spans hosts; see nccl_double.cc
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>

#include "gpu/abi.h"

namespace doubles {

inline std::string Setting(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

// Whether DOUBLE_FAULTS holds `entry`.
inline bool Listed(const std::string& entry) {
  return ("," + Setting("DOUBLE_FAULTS", "") + ",").find("," + entry + ",") != std::string::npos;
}

inline void Require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "double: misuse: %s\n", rule);
  std::abort();
}

// The host memory behind `bytes` of device memory, which must lie within one allocation.
void* HostView(muster::gpu::DevicePointer pointer, size_t bytes);
bool HasContext();
// Queues `step`, which each query of the stream calls until it returns true.
void Enqueue(CUstream_st* stream, std::function<bool()> step);
bool StreamsAreIdle();
// Until this is called with false again, touching a stream is misuse.
void SetNcclBusy(bool busy);

}  // namespace doubles
