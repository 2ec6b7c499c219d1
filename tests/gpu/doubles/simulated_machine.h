// The simulated machine that the test doubles of libcuda, libcudart, NVML and libnccl share. Its
// state belongs to the process. Any thread may call these functions, since the double of libcuda
// guards its streams and memory with a lock.
//
// The doubles compute on the host, and are stricter than the real libraries: misuse that might
// merely hang or corrupt data on a GPU ends the process with "double: misuse". The GPU's clock is
// simulated, so speeds are exact however busy the host is.
//
// Tests control the doubles with these environment variables:
// - DOUBLE_DIR is a folder that all ranks share, for calls.log and for counters.
// - DOUBLE_GPUS is how many GPUs are installed (default 1). CUDA_VISIBLE_DEVICES picks among them.
// - DOUBLE_HOST names the simulated host, and makes UUIDs differ between hosts.
// - DOUBLE_MODEL is the GPUs' name.
// - DOUBLE_NVLINKS is each GPU's number of links to an NVSwitch (default 18). 0 means a PCIe card.
// - DOUBLE_CLIQUE, if above 0, connects the hosts that have the same number by NVLink.
// - DOUBLE_MIG=1 makes each GPU a MIG instance.
// - DOUBLE_CUINIT is the code that cuInit returns.
// - DOUBLE_DRIVER is the driver's version, as NVML gives it.
// - DOUBLE_NCCL_VERSION is the number that ncclGetVersion gives (default 22809).
// - DOUBLE_FAULTS lists faults as FAULT@WHERE, for example `ecc@1,slow@*`. Each double lists its
//   faults at the top of its file. WHERE is `*` for everywhere, or else a GPU's index. For NCCL it
//   is a rank, or `remote` for every rank that uses the network.
#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <utility>

#include "gpu/cuda_abi.h"
#include "gpu/nccl_abi.h"

namespace doubles {

inline std::string EnvString(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

inline int EnvInt(const char* name, int fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::atoi(value) : fallback;
}

// Returns whether DOUBLE_FAULTS holds exactly `entry`, such as "slow@remote".
inline bool IsFaultListed(const std::string& entry) {
  return ("," + EnvString("DOUBLE_FAULTS", "") + ",").find("," + entry + ",") != std::string::npos;
}

// Returns whether DOUBLE_FAULTS plants `fault` at `where`, or everywhere.
inline bool HasFault(const std::string& fault, int where) {
  return IsFaultListed(fault + "@" + std::to_string(where)) || IsFaultListed(fault + "@*");
}

// Counts a call under `name`, and returns how many earlier ones any process has made on this
// simulated host.
inline uintmax_t CountCall(const std::string& name) {
  const auto path = std::filesystem::path(EnvString("DOUBLE_DIR", "/nonexistent")) /
                    (name + EnvString("DOUBLE_HOST", ""));
  std::ofstream(path, std::ios::app) << '.';
  return std::filesystem::file_size(path) - 1;
}

// Aborts the process, and prints `rule`, unless `condition` holds.
inline void Require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "double: misuse: %s\n", rule);
  std::abort();
}

// A "card" is a GPU's index among those installed, which is NVML's index and not always CUDA's.
inline int CardCount() { return EnvInt("DOUBLE_GPUS", 1); }
inline int NvlinkCount() { return EnvInt("DOUBLE_NVLINKS", 18); }
inline constexpr int kFirstBus = 0x10;

inline muster::gpu::GpuUuid UuidOf(int card) {
  muster::gpu::GpuUuid uuid = {};
  EnvString("DOUBLE_HOST", "").copy(uuid.bytes.data(), uuid.bytes.size() - 1);
  uuid.bytes.back() = static_cast<char>(card);
  return uuid;
}

// The double of libcuda defines the functions below, for the doubles of libcudart and libnccl.

// Returns the host memory that backs `bytes` of device memory, which must lie within one
// allocation. A pointer to host memory is returned as it is.
void* HostView(const void* pointer, size_t bytes);
bool IsDeviceMemory(const void* pointer);
// Returns the card whose context is current on this thread, or -1 if there is none.
int CurrentCard();
// Queues `step` on `stream`. Each query of the stream calls it until it returns true, and the GPU's
// clock then advances by `seconds`.
void Enqueue(CUstream_st* stream, double seconds, std::function<bool()> step = nullptr);
bool StreamsAreIdle();

}  // namespace doubles
