// A test double of libcuda, modelled on cuda.h. It runs kernels by interpreting their PTX.
// simulated_machine.h says how tests control it.
//
// Faults:
//   dropped        the GPU has fallen off the bus, so CUDA does not list it
//   driver-hang    allocating memory never returns
//   weak           kernels take twice as long
//   glitch         one result of one late launch has a wrong bit
//   miscalculates  every multiply-add is a little off, in the same way each time
//   stuck-bit      one bit of the largest allocation always reads as 1
//   kernel-fault   launches fail with an illegal address
//   no-compiler    the driver's PTX compiler is not installed
//   slow-pcie      copies with the host run at half the speed
//   slow-peer      copies with other GPUs run at a quarter of the speed
//   lost-peer      copies from other GPUs write nothing
//   volta          the GPU has compute capability 7.0
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <sstream>
#include <vector>

#include "tests/gpu/doubles/ptx_interpreter.h"
#include "tests/gpu/doubles/simulated_machine.h"

using doubles::HasFault;
using doubles::Require;
using muster::gpu::DevicePointer;

struct CUctx_st {
  int device;
  int card;
  std::set<const CUctx_st*> peers = {};
};
struct CUstream_st {
  std::deque<std::function<bool()>> steps;
  double clock = 0;
  bool queried = true;
};
struct CUevent_st {
  bool complete = false;
  double time = 0;
};
struct CUmod_st {
  doubles::PtxKernel kernel;
};
struct CUfunc_st {
  const doubles::PtxKernel* kernel;
};

namespace {

constexpr int kInvalidValue = 1;
constexpr int kNotInitialized = 3;
constexpr int kInvalidDevice = 101;
constexpr int kInvalidContext = 201;
constexpr int kInvalidPtx = 218;
constexpr int kSymbolNotFound = 500;
constexpr int kIllegalAddress = 700;
// Pages are only mapped when they are touched, so large buffers cost nothing until they are used.
constexpr size_t kAllocationBytesMax = size_t{64} << 30;
// The free memory that cuMemGetInfo reports. It is small, so that the interpreter can test all of
// it quickly.
constexpr size_t kFreeBytes = size_t{128} << 10;
constexpr double kSecondsPerInstruction = 0.02;
// Device pointers start here. These addresses are invalid on the host, so dereferencing one
// crashes.
constexpr DevicePointer kFirstAddress = DevicePointer{0xdead} << 48U;

struct Allocation {
  char* memory;
  size_t bytes;
};

std::recursive_mutex mutex;
bool initialized = false;
// Whether a copy to the device has returned without a synchronisation since, so that on a real GPU
// its data might not have arrived.
bool copy_in_flight = false;
int launches = 0;
thread_local CUctx_st* current = nullptr;
std::map<int, CUctx_st> contexts;
std::list<CUstream_st> streams;
std::map<DevicePointer, Allocation> allocations;
DevicePointer next_address = kFirstAddress;

// Returns the cards that CUDA can see, in the order of CUDA's device indices.
std::vector<int> VisibleCards() {
  std::vector<int> working;
  for (int card = 0; card < doubles::CardCount(); ++card) {
    if (!HasFault("dropped", card)) working.push_back(card);
  }
  const char* choice = std::getenv("CUDA_VISIBLE_DEVICES");
  if (choice == nullptr) return working;
  std::vector<int> visible;
  std::istringstream entries(choice);
  for (size_t index = 0; entries >> index && index < working.size(); entries.ignore())
    visible.push_back(working[index]);
  return visible;
}

int CardOf(int device) { return VisibleCards().at(static_cast<size_t>(device)); }

void* View(DevicePointer pointer, size_t bytes) {
  const std::lock_guard lock(mutex);
  auto it = allocations.upper_bound(pointer);
  Require(it != allocations.begin(), "not device memory");
  --it;
  Require(pointer - it->first + bytes <= it->second.bytes, "past the end of an allocation");
  return it->second.memory + (pointer - it->first);
}

int QueueCopy(void* to, const void* from, size_t bytes, double gigabytes_per_second,
              CUstream_st* stream) {
  doubles::Enqueue(stream, static_cast<double>(bytes) / gigabytes_per_second / 1e9, [=] {
    std::memmove(to, from, bytes);
    return true;
  });
  return 0;
}

double PcieSpeed() { return HasFault("slow-pcie", current->card) ? 25 : 50; }

void StickOneBit() {
  const auto largest = std::max_element(
      allocations.begin(), allocations.end(),
      [](const auto& a, const auto& b) { return a.second.bytes < b.second.bytes; });
  largest->second.memory[largest->second.bytes / 2] |= 4;
}

}  // namespace

namespace doubles {

bool IsDeviceMemory(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) >= kFirstAddress;
}

void* HostView(const void* pointer, size_t bytes) {
  return IsDeviceMemory(pointer) ? View(reinterpret_cast<uintptr_t>(pointer), bytes)
                                 : const_cast<void*>(pointer);
}

int CurrentCard() { return current != nullptr ? current->card : -1; }

void Enqueue(CUstream_st* stream, double seconds, std::function<bool()> step) {
  const std::lock_guard lock(mutex);
  Require(!copy_in_flight, "a non-blocking stream does not wait for a copy from the host");
  stream->queried = false;
  stream->steps.emplace_back([stream, seconds, step = std::move(step)] {
    if (step && !step()) return false;
    stream->clock += seconds;
    return true;
  });
}

bool StreamsAreIdle() {
  const std::lock_guard lock(mutex);
  return std::all_of(streams.begin(), streams.end(), [](const auto& s) { return s.steps.empty(); });
}

}  // namespace doubles

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
extern "C" {

int cuInit(unsigned /*flags*/) {
  const int code =
      doubles::EnvInt("DOUBLE_CUINIT", VisibleCards().empty() ? muster::gpu::kCudaNoDevice : 0);
  initialized = code == 0;
  return code;
}

// Reports CUDA 11.2, which the real NCCL 2.14.3 was built for, and which is too old for any current
// NCCL.
int cuDriverGetVersion(int* version) {
  *version = 11020;
  return 0;
}

int cuGetErrorString(int /*code*/, const char** text) {
  *text = "an error from the test double";
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(VisibleCards().size());
  return initialized ? 0 : kNotInitialized;
}

int cuDeviceGet(int* device, int index) {
  *device = index;
  if (!initialized) return kNotInitialized;
  return index >= 0 && index < std::ssize(VisibleCards()) ? 0 : kInvalidDevice;
}

int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::snprintf(name, static_cast<size_t>(size), "%s%s",
                doubles::EnvString("DOUBLE_MODEL", "Test Double").c_str(),
                doubles::EnvInt("DOUBLE_MIG", 0) != 0 ? " MIG 1g.10gb" : "");
  return 0;
}

int cuDeviceGetUuid_v2(muster::gpu::GpuUuid* uuid, int device) {
  *uuid = doubles::UuidOf(CardOf(device));
  return 0;
}

int cuDeviceGetPCIBusId(char* text, int size, int device) {
  std::snprintf(text, static_cast<size_t>(size), "0000:%02X:00.0",
                doubles::kFirstBus + CardOf(device));
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = 0;
  if (attribute == muster::gpu::kCudaMultiprocessorCount) *value = 1;
  if (attribute == muster::gpu::kCudaCapabilityMajor)
    *value = HasFault("volta", CardOf(device)) ? 7 : 8;
  return 0;
}

int cuDeviceCanAccessPeer(int* can, int device, int peer) {
  *can = device != peer && doubles::NvlinkCount() > 0 ? 1 : 0;
  return 0;
}

int cuDevicePrimaryCtxRetain(CUctx_st** context, int device) {
  const std::lock_guard lock(mutex);
  *context = &contexts.try_emplace(device, CUctx_st{device, CardOf(device)}).first->second;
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

int cuCtxEnablePeerAccess(CUctx_st* peer, unsigned /*flags*/) {
  return current->peers.insert(peer).second ? 0 : muster::gpu::kCudaPeerAccessAlreadyEnabled;
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  *free = kFreeBytes;
  *total = kAllocationBytesMax;
  return current != nullptr ? 0 : kInvalidContext;
}

int cuMemAlloc_v2(DevicePointer* pointer, size_t bytes) {
  if (current == nullptr) return kInvalidContext;
  if (bytes == 0) return kInvalidValue;
  while (HasFault("driver-hang", current->card)) pause();
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (bytes > kAllocationBytesMax || memory == MAP_FAILED) return muster::gpu::kCudaOutOfMemory;
  const std::lock_guard lock(mutex);
  *pointer = next_address += 2 * kAllocationBytesMax;
  allocations[*pointer] = {static_cast<char*>(memory), bytes};
  return 0;
}

int cuMemFree_v2(DevicePointer pointer) {
  const std::lock_guard lock(mutex);
  Require(doubles::StreamsAreIdle() && allocations.contains(pointer), "a bad free");
  munmap(allocations[pointer].memory, allocations[pointer].bytes);
  allocations.erase(pointer);
  return 0;
}

int cuMemAllocHost_v2(void** pointer, size_t bytes) {
  *pointer = std::malloc(bytes);
  return current != nullptr ? 0 : kInvalidContext;
}

int cuMemFreeHost(void* pointer) {
  std::free(pointer);
  return 0;
}

int cuMemcpyHtoD_v2(DevicePointer to, const void* from, size_t bytes) {
  Require(doubles::StreamsAreIdle(), "writing a buffer that a collective may be using");
  std::memcpy(View(to, bytes), from, bytes);
  copy_in_flight = true;
  return 0;
}

int cuMemcpyDtoH_v2(void* to, DevicePointer from, size_t bytes) {
  Require(doubles::StreamsAreIdle(), "reading a result before it is there");
  std::memcpy(to, View(from, bytes), bytes);
  return 0;
}

int cuMemcpyHtoDAsync_v2(DevicePointer to, const void* from, size_t bytes, CUstream_st* stream) {
  return QueueCopy(View(to, bytes), from, bytes, PcieSpeed(), stream);
}

int cuMemcpyDtoHAsync_v2(void* to, DevicePointer from, size_t bytes, CUstream_st* stream) {
  return QueueCopy(to, View(from, bytes), bytes, PcieSpeed(), stream);
}

int cuMemcpyPeerAsync(DevicePointer to, CUctx_st* to_context, DevicePointer from,
                      CUctx_st* from_context, size_t bytes, CUstream_st* stream) {
  Require(from_context->peers.contains(to_context), "without peer access, the host relays a copy");
  const bool slow =
      HasFault("slow-peer", from_context->card) || HasFault("slow-peer", to_context->card);
  return QueueCopy(View(HasFault("lost-peer", to_context->card) ? from : to, bytes),
                   View(from, bytes), bytes, slow ? 10 : 40, stream);
}

int cuModuleLoadData(CUmod_st** module, const void* image) {
  if (current == nullptr) return kInvalidContext;
  if (HasFault("no-compiler", current->card)) return muster::gpu::kCudaNoPtxCompiler;
  static std::list<CUmod_st> modules;
  *module = &modules.emplace_back(CUmod_st{doubles::PtxKernel(static_cast<const char*>(image))});
  return (*module)->kernel.target() > (HasFault("volta", current->card) ? 70 : 80) ? kInvalidPtx
                                                                                   : 0;
}

int cuModuleGetFunction(CUfunc_st** function, CUmod_st* module, const char* name) {
  static std::list<CUfunc_st> functions;
  *function = &functions.emplace_back(CUfunc_st{&module->kernel});
  return module->kernel.name() == name ? 0 : kSymbolNotFound;
}

int cuLaunchKernel(CUfunc_st* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned /*shared*/,
                   CUstream_st* stream, void** arguments, void** /*extra*/) {
  Require(blocks_y * blocks_z * threads_y * threads_z == 1, "only one dimension is doubled");
  const int card = current->card;
  if (HasFault("kernel-fault", card)) return kIllegalAddress;
  doubles::PtxLaunch launch = {blocks, threads, function->kernel->ReadArguments(arguments), View};
  launch.skews_multiply_adds = HasFault("miscalculates", card);
  launch.flips_a_stored_bit = ++launches == 8 && HasFault("glitch", card);
  doubles::Enqueue(stream, 0, [=] {
    const auto instructions = static_cast<double>(function->kernel->Run(launch));
    stream->clock += instructions * kSecondsPerInstruction * (HasFault("weak", card) ? 2 : 1);
    if (HasFault("stuck-bit", card) && function->kernel->name() == "memory") StickOneBit();
    return true;
  });
  return 0;
}

int cuEventCreate(CUevent_st** event, unsigned /*flags*/) {
  static std::list<CUevent_st> events;
  *event = &events.emplace_back();
  return current != nullptr ? 0 : kInvalidContext;
}

int cuEventRecord(CUevent_st* event, CUstream_st* stream) {
  if (current == nullptr) return kInvalidContext;
  event->complete = false;
  doubles::Enqueue(stream, 0, [=] {
    *event = {true, stream->clock};
    return true;
  });
  return 0;
}

int cuEventElapsedTime(float* milliseconds, CUevent_st* start, CUevent_st* stop) {
  *milliseconds = static_cast<float>((stop->time - start->time) * 1000);
  return start->complete && stop->complete ? 0 : muster::gpu::kCudaNotReady;
}

int cuStreamCreate(CUstream_st** stream, unsigned /*flags*/) {
  const std::lock_guard lock(mutex);
  *stream = &streams.emplace_back();
  return current != nullptr ? 0 : kInvalidContext;
}

int cuStreamQuery(CUstream_st* stream) {
  const std::lock_guard lock(mutex);
  // The first query after new work always says "not ready", so that callers must poll.
  if (!std::exchange(stream->queried, true)) return muster::gpu::kCudaNotReady;
  while (!stream->steps.empty() && stream->steps.front()()) stream->steps.pop_front();
  return stream->steps.empty() ? 0 : muster::gpu::kCudaNotReady;
}

int cuStreamDestroy_v2(CUstream_st* stream) {
  Require(stream->steps.empty(), "destroying a busy stream");
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
