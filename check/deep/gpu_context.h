// One GPU, opened for the tests of --deep: its CUDA context, a stream, and timing by the GPU's own
// clock.
//
// One thread of a worker process owns and uses it, and that process's exit frees everything. Its
// waits have no deadline of their own, since the worker's parent kills it at the stage's deadline.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gpu/cuda_driver.h"

namespace muster::check {

class GpuContext {
 public:
  static constexpr unsigned kThreadsPerBlock = 128;

  // Opens visible GPU `index`, and makes it the calling thread's current GPU.
  static absl::StatusOr<GpuContext> Open(const gpu::CudaDriver& cuda, uint32_t index);

  const gpu::CudaDriver& cuda() const { return cuda_; }
  uint32_t index() const { return index_; }
  const std::string& uuid() const { return uuid_; }
  int device() const { return device_; }
  CUctx_st* context() const { return context_; }
  CUstream_st* stream() const { return stream_; }
  // The number of thread blocks in each launch, which is enough to fill every multiprocessor.
  unsigned blocks() const { return blocks_; }

  absl::Status MakeCurrent() const;

  // The remaining functions require this GPU to be the current one.
  absl::StatusOr<int> Attribute(int attribute) const;
  absl::StatusOr<size_t> FreeBytes() const;
  absl::StatusOr<gpu::DevicePointer> Allocate(size_t bytes) const;
  absl::StatusOr<CUfunc_st*> LoadKernel(const char* ptx, const char* name) const;
  // Queues `kernel` on the stream, and returns CUDA's code. `arguments` point to its arguments.
  int Launch(CUfunc_st* kernel, std::vector<void*> arguments) const;
  // Calls `queue`, which puts work on the stream and returns CUDA's code. Then waits for that work,
  // and returns how long the GPU took. `doing` names the work in an error.
  absl::StatusOr<absl::Duration> Time(absl::string_view doing,
                                      const std::function<int()>& queue) const;

 private:
  gpu::CudaDriver cuda_;
  uint32_t index_ = 0;
  std::string uuid_;
  int device_ = 0;
  unsigned blocks_ = 0;
  CUctx_st* context_ = nullptr;
  CUstream_st* stream_ = nullptr;
  CUevent_st* start_ = nullptr;
  CUevent_st* stop_ = nullptr;
};

}  // namespace muster::check
