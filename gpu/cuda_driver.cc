#include "gpu/cuda_driver.h"

#include <dlfcn.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "gpu/software_fault.h"

namespace muster::gpu {
namespace {

// The name has its version, because plain libcuda.so may be the CUDA Toolkit's stub.
constexpr const char* kDriverLibrary = "libcuda.so.1";

Error ExplainCudaError(int code, const std::string& headline) {
  switch (code) {
    case kCudaStubLibrary:
      return SoftwareFault(headline).Hint(
          "take the CUDA Toolkit's `stubs` folder off LD_LIBRARY_PATH");
    case kCudaDriverMismatch:
      return SoftwareFault(headline).Hint(
          "the driver's library and kernel module differ, as after an upgrade: reboot this host");
    case kCudaCompatibilityUnsupported:
      return SoftwareFault(headline).Hint(
          "upgrade the driver, or take CUDA's `compat` folder off LD_LIBRARY_PATH");
    case kCudaNoPtxCompiler:
    case kCudaUnsupportedPtx:
    case kCudaPtxCompilerDisabled:
      return SoftwareFault(headline).Hint(
          "install the driver's libnvidia-ptxjitcompiler, and unset CUDA_DISABLE_PTX_JIT");
    case kCudaSystemNotReady:
      return Failure(headline).Hint(
          "on an NVSwitch system, check that nvidia-fabricmanager runs and matches the driver");
    case kCudaOutOfMemory:
      return Failure(headline).Hint("`nvidia-smi` shows what else uses this GPU");
    default:
      return Failure(headline).Hint("look at `nvidia-smi` and at `dmesg | grep Xid` on this host");
  }
}

}  // namespace

bool CudaDriver::IsInstalled() { return dlopen(kDriverLibrary, RTLD_NOW) != nullptr; }

absl::StatusOr<CudaDriver> CudaDriver::Load() {
  void* library = dlopen(kDriverLibrary, RTLD_NOW);
  if (library == nullptr) {
    return Error(absl::StatusCode::kNotFound, "the NVIDIA driver's library cannot be loaded")
        .Note(dlerror())
        .Hint("install the driver; give a container its GPUs with `--gpus all` or the like");
  }
  CudaDriver driver;
#define MUSTER_LOAD(symbol, ...)                                                                   \
  driver.symbol = reinterpret_cast<decltype(driver.symbol)>(dlsym(library, #symbol));              \
  if (driver.symbol == nullptr) {                                                                  \
    return SoftwareFault("the NVIDIA driver lacks " #symbol).Hint("install release 470 or later"); \
  }
  MUSTER_CUDA_FUNCTIONS(MUSTER_LOAD)
#undef MUSTER_LOAD
  const int code = driver.cuInit(0);
  if (code == kCudaNoDevice) return Error(absl::StatusCode::kNotFound, "the driver sees no GPU");
  MUSTER_RETURN_IF_ERROR(driver.Check(code, "cuInit"));
  return driver;
}

absl::Status CudaDriver::Check(int code, absl::string_view call) const {
  if (code == kCudaSuccess) return absl::OkStatus();
  const char* text = nullptr;
  cuGetErrorString(code, &text);
  return ExplainCudaError(code, absl::StrCat(call, " failed with CUDA error ", code,
                                             text != nullptr ? absl::StrCat(": ", text) : ""));
}

absl::StatusOr<Gpu> CudaDriver::Describe(int device) const {
  std::array<char, 256> name{};
  GpuUuid uuid{};
  MUSTER_RETURN_IF_ERROR(
      Check(cuDeviceGetName(name.data(), name.size() - 1, device), "cuDeviceGetName"));
  MUSTER_RETURN_IF_ERROR(Check(cuDeviceGetUuid_v2(&uuid, device), "cuDeviceGetUuid"));
  std::array<char, 32> bus_id{};
  MUSTER_RETURN_IF_ERROR(
      Check(cuDeviceGetPCIBusId(bus_id.data(), bus_id.size() - 1, device), "cuDeviceGetPCIBusId"));
  const std::string hex = absl::BytesToHexString({uuid.bytes.data(), uuid.bytes.size()});
  return Gpu{Printable(name.data()),
             absl::StrCat("GPU-", hex.substr(0, 8), "-", hex.substr(8, 4), "-", hex.substr(12, 4),
                          "-", hex.substr(16, 4), "-", hex.substr(20)),
             absl::AsciiStrToLower(Printable(bus_id.data()))};
}

absl::StatusOr<std::vector<Gpu>> CudaDriver::ListGpus() const {
  int count = 0;
  MUSTER_RETURN_IF_ERROR(Check(cuDeviceGetCount(&count), "cuDeviceGetCount"));
  std::vector<Gpu> gpus;
  for (int index = 0; index < count; ++index) {
    int device = 0;
    MUSTER_RETURN_IF_ERROR(Check(cuDeviceGet(&device, index), "cuDeviceGet"));
    MUSTER_ASSIGN_OR_RETURN(gpus.emplace_back(), Describe(device));
  }
  return gpus;
}

absl::Status CudaDriver::Select(int index) const {
  int device = 0;
  CUctx_st* context = nullptr;
  MUSTER_RETURN_IF_ERROR(Check(cuDeviceGet(&device, index), absl::StrCat("selecting GPU ", index)));
  MUSTER_RETURN_IF_ERROR(
      Check(cuDevicePrimaryCtxRetain(&context, device), absl::StrCat("opening GPU ", index)));
  return Check(cuCtxSetCurrent(context), "cuCtxSetCurrent");
}

absl::StatusOr<Gpu> CudaDriver::Current() const {
  int device = 0;
  MUSTER_RETURN_IF_ERROR(Check(cuCtxGetDevice(&device), "cuCtxGetDevice"));
  return Describe(device);
}

absl::Status CudaDriver::Upload(DevicePointer to, std::span<const std::byte> from) const {
  MUSTER_RETURN_IF_ERROR(
      Check(cuMemcpyHtoD_v2(to, from.data(), from.size()), "copying to the GPU"));
  // A copy from pageable memory may return before the data has arrived, and non-blocking streams do
  // not wait for it.
  return Check(cuCtxSynchronize(), "copying to the GPU");
}

absl::Status CudaDriver::Download(std::span<std::byte> to, DevicePointer from) const {
  return Check(cuMemcpyDtoH_v2(to.data(), from, to.size()), "copying from the GPU");
}

absl::StatusOr<absl::Duration> CudaDriver::TimeBetween(CUevent_st* start, CUevent_st* stop) const {
  float milliseconds = 0;
  MUSTER_RETURN_IF_ERROR(
      Check(cuEventElapsedTime(&milliseconds, start, stop), "cuEventElapsedTime"));
  // Events have a resolution of about half a microsecond. Never return less, since callers divide
  // by the result.
  return std::max(absl::Milliseconds(milliseconds), absl::Nanoseconds(500));
}

}  // namespace muster::gpu
