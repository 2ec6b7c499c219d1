#include "check/deep/gpu_context.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/message_text.h"

namespace muster::check {
namespace {

constexpr unsigned kBlocksPerMultiprocessor = 8;
constexpr absl::Duration kStreamPollInterval = absl::Microseconds(200);

}  // namespace

absl::StatusOr<GpuContext> GpuContext::Open(const gpu::CudaDriver& cuda, uint32_t index) {
  GpuContext result;
  result.cuda_ = cuda;
  result.index_ = index;
  MUSTER_RETURN_IF_ERROR(cuda.Select(static_cast<int>(index)));
  MUSTER_ASSIGN_OR_RETURN(const gpu::Gpu current, cuda.Current());
  result.uuid_ = current.uuid;
  MUSTER_RETURN_IF_ERROR(cuda.Check(cuda.cuCtxGetCurrent(&result.context_), "cuCtxGetCurrent"));
  MUSTER_RETURN_IF_ERROR(cuda.Check(cuda.cuCtxGetDevice(&result.device_), "cuCtxGetDevice"));
  MUSTER_ASSIGN_OR_RETURN(const int count, result.Attribute(gpu::kCudaMultiprocessorCount));
  result.blocks_ = static_cast<unsigned>(count) * kBlocksPerMultiprocessor;
  MUSTER_RETURN_IF_ERROR(cuda.Check(
      cuda.cuStreamCreate(&result.stream_, gpu::kCudaStreamNonBlocking), "cuStreamCreate"));
  for (CUevent_st** event : {&result.start_, &result.stop_})
    MUSTER_RETURN_IF_ERROR(cuda.Check(cuda.cuEventCreate(event, 0), "cuEventCreate"));
  return result;
}

absl::Status GpuContext::MakeCurrent() const {
  return cuda_.Check(cuda_.cuCtxSetCurrent(context_), "cuCtxSetCurrent");
}

absl::StatusOr<int> GpuContext::Attribute(int attribute) const {
  int value = 0;
  MUSTER_RETURN_IF_ERROR(
      cuda_.Check(cuda_.cuDeviceGetAttribute(&value, attribute, device_), "cuDeviceGetAttribute"));
  return value;
}

absl::StatusOr<size_t> GpuContext::FreeBytes() const {
  size_t free = 0;
  size_t total = 0;
  MUSTER_RETURN_IF_ERROR(cuda_.Check(cuda_.cuMemGetInfo_v2(&free, &total), "cuMemGetInfo"));
  return free;
}

absl::StatusOr<gpu::DevicePointer> GpuContext::Allocate(size_t bytes) const {
  gpu::DevicePointer pointer = 0;
  MUSTER_RETURN_IF_ERROR(
      cuda_.Check(cuda_.cuMemAlloc_v2(&pointer, bytes), "allocating " + FormatBytes(bytes)));
  return pointer;
}

absl::StatusOr<CUfunc_st*> GpuContext::LoadKernel(const char* ptx, const char* name) const {
  CUmod_st* module = nullptr;
  CUfunc_st* kernel = nullptr;
  const std::string doing = absl::StrCat("loading the kernel ", Quoted(name));
  MUSTER_RETURN_IF_ERROR(cuda_.Check(cuda_.cuModuleLoadData(&module, ptx), doing));
  MUSTER_RETURN_IF_ERROR(cuda_.Check(cuda_.cuModuleGetFunction(&kernel, module, name), doing));
  return kernel;
}

int GpuContext::Launch(CUfunc_st* kernel, std::vector<void*> arguments) const {
  return cuda_.cuLaunchKernel(kernel, blocks_, 1, 1, kThreadsPerBlock, 1, 1, 0, stream_,
                              arguments.data(), nullptr);
}

absl::StatusOr<absl::Duration> GpuContext::Time(absl::string_view doing,
                                                const std::function<int()>& queue) const {
  MUSTER_RETURN_IF_ERROR(cuda_.Check(cuda_.cuEventRecord(start_, stream_), doing));
  MUSTER_RETURN_IF_ERROR(cuda_.Check(queue(), doing));
  MUSTER_RETURN_IF_ERROR(cuda_.Check(cuda_.cuEventRecord(stop_, stream_), doing));
  int code = cuda_.cuStreamQuery(stream_);
  for (; code == gpu::kCudaNotReady; code = cuda_.cuStreamQuery(stream_))
    absl::SleepFor(kStreamPollInterval);
  MUSTER_RETURN_IF_ERROR(cuda_.Check(code, doing));
  return cuda_.TimeBetween(start_, stop_);
}

}  // namespace muster::check
