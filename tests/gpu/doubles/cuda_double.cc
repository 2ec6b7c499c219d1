// A test double of libcuda. See doubles.h.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <vector>

#include "tests/gpu/doubles/doubles.h"

using doubles::Require;
using doubles::Setting;
using muster::gpu::DevicePointer;

struct CUctx_st {
  int device;
};
struct CUstream_st {
  std::deque<std::function<bool()>> steps;
};

namespace {

constexpr int kNotInitialized = 3;
constexpr int kInvalidDevice = 101;
constexpr int kInvalidContext = 201;
constexpr size_t kMemoryBytes = size_t{1} << 30;

bool initialized = false;
std::atomic<bool> nccl_busy = false;
// A copy to the device has returned, but need not have landed.
bool copy_in_flight = false;
thread_local CUctx_st* current = nullptr;
std::map<int, CUctx_st> contexts;
std::list<CUstream_st> streams;
// By address. No host may use these addresses, so one that is dereferenced crashes.
std::map<DevicePointer, std::vector<char>> allocations;
DevicePointer next_address = DevicePointer{0xdead} << 48U;

int GpuCount() { return std::stoi(Setting("DOUBLE_GPUS", "1")); }

}  // namespace

namespace doubles {

void* HostView(DevicePointer pointer, size_t bytes) {
  auto it = allocations.upper_bound(pointer);
  Require(it != allocations.begin(), "not device memory");
  --it;
  Require(pointer - it->first + bytes <= it->second.size(), "past the end of an allocation");
  return &it->second[pointer - it->first];
}

bool HasContext() { return current != nullptr; }

void Enqueue(CUstream_st* stream, std::function<bool()> step) {
  Require(!copy_in_flight, "a non-blocking stream does not wait for a copy from the host");
  stream->steps.push_back(std::move(step));
}

bool StreamsAreIdle() {
  return std::all_of(streams.begin(), streams.end(), [](const auto& s) { return s.steps.empty(); });
}

void SetNcclBusy(bool busy) { nccl_busy = busy; }

}  // namespace doubles

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
extern "C" {

int cuInit(unsigned /*flags*/) {
  const int code = std::stoi(Setting("DOUBLE_CUINIT", GpuCount() == 0 ? "100" : "0"));
  initialized = code == 0;
  return code;
}

int cuGetErrorString(int /*code*/, const char** text) {
  *text = "an error from the test double";
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = GpuCount();
  return initialized ? 0 : kNotInitialized;
}

int cuDeviceGet(int* device, int index) {
  *device = index;
  if (!initialized) return kNotInitialized;
  return index >= 0 && index < GpuCount() ? 0 : kInvalidDevice;
}

int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::snprintf(name, static_cast<size_t>(size), "Test Double");
  return 0;
}

int cuDeviceGetUuid_v2(muster::gpu::GpuUuid* uuid, int device) {
  *uuid = {};
  Setting("DOUBLE_HOST", "").copy(uuid->bytes.data(), uuid->bytes.size() - 1);
  uuid->bytes.back() = static_cast<char>(device);
  return 0;
}

int cuDevicePrimaryCtxRetain(CUctx_st** context, int device) {
  *context = &(contexts[device] = {device});
  return 0;
}

int cuCtxSetCurrent(CUctx_st* context) {
  current = context;
  return 0;
}

int cuCtxGetCurrent(CUctx_st** context) {
  *context = current;
  return 0;
}

int cuCtxGetDevice(int* device) {
  if (current == nullptr) return kInvalidContext;
  *device = current->device;
  return 0;
}

int cuCtxSynchronize() {
  Require(doubles::StreamsAreIdle(), "blocking on a collective, which hangs if a peer has died");
  copy_in_flight = false;
  return 0;
}

int cuMemAlloc_v2(DevicePointer* pointer, size_t bytes) {
  if (current == nullptr) return kInvalidContext;
  if (bytes > kMemoryBytes) return muster::gpu::kCudaOutOfMemory;
  *pointer = next_address += 2 * kMemoryBytes;
  allocations[*pointer].resize(bytes);
  return 0;
}

int cuMemFree_v2(DevicePointer pointer) {
  Require(doubles::StreamsAreIdle() && allocations.erase(pointer) == 1, "a bad free");
  return 0;
}

int cuMemcpyHtoD_v2(DevicePointer to, const void* from, size_t bytes) {
  Require(doubles::StreamsAreIdle(), "writing a buffer that a collective may be using");
  std::memcpy(doubles::HostView(to, bytes), from, bytes);
  copy_in_flight = true;
  return 0;
}

int cuMemcpyDtoH_v2(void* to, DevicePointer from, size_t bytes) {
  Require(doubles::StreamsAreIdle() && !nccl_busy, "reading a result before it is there");
  std::memcpy(to, doubles::HostView(from, bytes), bytes);
  return 0;
}

int cuStreamCreate(CUstream_st** stream, unsigned /*flags*/) {
  *stream = &streams.emplace_back();
  return current != nullptr ? 0 : kInvalidContext;
}

int cuStreamQuery(CUstream_st* stream) {
  Require(!nccl_busy, "querying a stream before NCCL has queued its kernel");
  if (stream->steps.empty()) return 0;
  if (stream->steps.front()()) stream->steps.pop_front();
  return muster::gpu::kCudaNotReady;
}

int cuStreamDestroy_v2(CUstream_st* stream) {
  Require(stream->steps.empty(), "destroying a busy stream");
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
