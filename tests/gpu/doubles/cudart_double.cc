// A test double of libcudart.so.11.0, on which the real NCCL 2.14.3 runs without a GPU. It
// implements the documented calls that this NCCL makes, on top of the double of libcuda.
// simulated_machine.h says how tests control it.
//
// Every call takes effect at once, and NCCL's kernels do not run. So NCCL's bootstrap, init,
// finalize and abort are real for any number of ranks, but data moves only in a job of one rank,
// where NCCL uses a plain copy.
//
// Faults:
//   die-in-init  the process is killed after NCCL's bootstrap, while it connects its rings
#include <csignal>
#include <cstring>

#include "tests/gpu/doubles/simulated_machine.h"

using muster::gpu::DevicePointer;
using muster::gpu::GpuUuid;

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
extern "C" {
#define MUSTER_DECLARE(symbol, result, ...) result symbol(__VA_ARGS__);
MUSTER_CUDA_FUNCTIONS(MUSTER_DECLARE)
}

namespace {

constexpr int kNotSupported = 801;
// sizeof(cudaDeviceProp) in CUDA 11.2.
constexpr size_t kDevicePropertiesBytes = 728;
constexpr double kCopyBytesPerSecond = 1e12;

// The handle of every stream, event and module that NCCL creates for itself points here.
void* any_handle = nullptr;

int MakeHandle(void** handle) {
  *handle = static_cast<void*>(&any_handle);
  return 0;
}

int Allocate(void** pointer, size_t bytes) {
  constexpr size_t kPageBytes = 4096;
  return posix_memalign(pointer, kPageBytes, bytes) == 0 ? 0 : muster::gpu::kCudaOutOfMemory;
}

}  // namespace

extern "C" {

// The compiler's hooks, which register NCCL's kernels.
void** __cudaRegisterFatBinary(void* /*binary*/) { return &any_handle; }

// These have nothing to do. C's calling convention lets them ignore their arguments.
#define MUSTER_SUCCEED(symbol) \
  int symbol() { return 0; }
MUSTER_SUCCEED(__cudaPopCallConfiguration)
MUSTER_SUCCEED(__cudaRegisterFatBinaryEnd)
MUSTER_SUCCEED(__cudaRegisterFunction)
MUSTER_SUCCEED(__cudaRegisterVar)
MUSTER_SUCCEED(__cudaUnregisterFatBinary)
MUSTER_SUCCEED(cudaDeviceSetLimit)
MUSTER_SUCCEED(cudaEventDestroy)
MUSTER_SUCCEED(cudaEventQuery)
MUSTER_SUCCEED(cudaEventRecord)
MUSTER_SUCCEED(cudaFuncSetAttribute)
MUSTER_SUCCEED(cudaGetLastError)
MUSTER_SUCCEED(cudaHostRegister)
MUSTER_SUCCEED(cudaHostUnregister)
MUSTER_SUCCEED(cudaIpcCloseMemHandle)
MUSTER_SUCCEED(cudaIpcGetMemHandle)
MUSTER_SUCCEED(cudaLaunchKernel)
MUSTER_SUCCEED(cudaStreamDestroy)
MUSTER_SUCCEED(cudaStreamSynchronize)
MUSTER_SUCCEED(cudaStreamWaitEvent)
MUSTER_SUCCEED(cudaThreadExchangeStreamCaptureMode)

// One process cannot reach another's simulated GPU, so NCCL must use shared memory or sockets.
int cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) {
  *can = 0;
  return 0;
}
int cudaDeviceEnablePeerAccess() { return kNotSupported; }
int cudaIpcOpenMemHandle() { return kNotSupported; }
int cudaPointerGetAttributes() { return kNotSupported; }

const char* cudaGetErrorString(int /*code*/) { return "an error from the test double"; }

int cudaGetDeviceCount(int* count) { return cuDeviceGetCount(count); }

// The runtime follows the driver's current context, and starts on device 0.
int cudaGetDevice(int* device) {
  if (cuCtxGetDevice(device) != 0) *device = 0;
  return 0;
}

int cudaSetDevice(int device) {
  CUctx_st* context = nullptr;
  cuDevicePrimaryCtxRetain(&context, device);
  return cuCtxSetCurrent(context);
}

int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  return cuDeviceGetAttribute(value, attribute, device);
}

int cudaDeviceGetPCIBusId(char* text, int size, int device) {
  return cuDeviceGetPCIBusId(text, size, device);
}

int cudaDeviceGetByPCIBusId(int* device, const char* bus_id) {
  int count = 0;
  cuDeviceGetCount(&count);
  for (*device = 0; *device < count; ++*device) {
    std::array<char, 32> own{};
    cuDeviceGetPCIBusId(own.data(), own.size(), *device);
    if (strcasecmp(own.data(), bus_id) == 0) return 0;
  }
  return kNotSupported;
}

int cudaGetDeviceProperties(void* properties, int /*device*/) {
  std::memset(properties, 0, kDevicePropertiesBytes);
  return 0;
}

// Zeroes the first three attributes, which are the sizes of a kernel's shared, constant and local
// memory.
int cudaFuncGetAttributes(size_t* attributes, const void* /*kernel*/) {
  std::fill_n(attributes, 3, 0);
  return 0;
}

int cudaEventCreate(void** event) { return MakeHandle(event); }
int cudaEventCreateWithFlags(void** event, unsigned /*flags*/) { return MakeHandle(event); }
int cudaStreamCreateWithFlags(void** stream, unsigned /*flags*/) { return MakeHandle(stream); }

int cudaMalloc(void** pointer, size_t bytes) { return Allocate(pointer, bytes); }

int cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  if (doubles::IsFaultListed("die-in-init@*")) raise(SIGKILL);
  return Allocate(pointer, bytes);
}

int cudaFree(void* pointer) {
  std::free(pointer);
  return 0;
}

int cudaFreeHost(void* pointer) { return cudaFree(pointer); }

int cudaHostGetDevicePointer(void** device, void* host, unsigned /*flags*/) {
  *device = host;
  return 0;
}

int cudaMemcpy(void* to, const void* from, size_t bytes, int /*kind*/) {
  std::memmove(doubles::HostView(to, bytes), doubles::HostView(from, bytes), bytes);
  return 0;
}

int cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind, CUstream_st* stream) {
  // Only the buffers of NCCL's caller are device memory. They are copied on the caller's stream,
  // which the caller times, so the copy must advance that stream's clock.
  if (doubles::IsDeviceMemory(to))
    doubles::Enqueue(stream, static_cast<double>(bytes) / kCopyBytesPerSecond);
  return cudaMemcpy(to, from, bytes, kind);
}

int cudaMemsetAsync(void* to, int value, size_t bytes, void* /*stream*/) {
  std::memset(doubles::HostView(to, bytes), value, bytes);
  return 0;
}

int cudaLaunchHostFunc(void* /*stream*/, void (*function)(void*), void* argument) {
  function(argument);
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
