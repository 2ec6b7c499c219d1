#include "gpu/nccl_backend.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/text.h"
#include "gpu/communicator.h"
#include "gpu/id_swap.h"
#include "muster/nccl.h"

namespace muster::gpu {
namespace {

void* AsPointer(DevicePointer pointer) {
  return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr): NCCL takes these.
}

class NcclBackend final : public Backend {
 public:
  NcclBackend(Vigil& vigil, int device, std::string library_path)
      : vigil_(vigil), device_(device), library_path_(std::move(library_path)) {}

  absl::Status Prepare(size_t capacity) override {
    MUSTER_ASSIGN_OR_RETURN(cuda_, CudaDriver::Load());
    MUSTER_ASSIGN_OR_RETURN(nccl_, NcclLibrary::Load(library_path_));
    MUSTER_RETURN_IF_ERROR(cuda_.Select(device_));
    const size_t bytes = capacity * sizeof(uint32_t);
    for (DevicePointer* buffer : {&input_, &output_}) {
      MUSTER_RETURN_IF_ERROR(
          cuda_.Check(cuda_.cuMemAlloc_v2(buffer, bytes), "allocating " + FormatBytes(bytes)));
    }
    return cuda_.Check(cuda_.cuStreamCreate(&stream_, kCudaStreamNonBlocking), "cuStreamCreate");
  }

  absl::Status SwapIds() override {
    MUSTER_ASSIGN_OR_RETURN(const Gpu gpu, cuda_.Current());
    MUSTER_RETURN_IF_ERROR(CompareRanks(vigil_, nccl_, gpu));
    MUSTER_ASSIGN_OR_RETURN(ids_, gpu::SwapIds(vigil_, nccl_, NcclOptions().ranks_per_id));
    return absl::OkStatus();
  }

  absl::Status Init() override {
    world_size_ =
        static_cast<size_t>(vigil_.client().membership().value_or(Membership()).world_size);
    return InitNonBlocking(vigil_, nccl_, ids_, comm_);
  }

  absl::Status Upload(std::span<const uint32_t> input, std::span<const uint32_t> output) override {
    for (const auto& [buffer, numbers] : {std::pair(input_, input), std::pair(output_, output)}) {
      MUSTER_RETURN_IF_ERROR(
          cuda_.Check(cuda_.cuMemcpyHtoD_v2(buffer, numbers.data(), numbers.size_bytes()),
                      "copying to the GPU"));
    }
    // A copy from pageable memory may return before it lands, and our stream does not wait for it.
    return cuda_.Check(cuda_.cuCtxSynchronize(), "copying to the GPU");
  }

  absl::Status Run(Collective collective, size_t count, int times) override {
    const absl::string_view name = NameOf(collective);
    for (int i = 0; i < times; ++i) {
      MUSTER_RETURN_IF_ERROR(Settle(vigil_, nccl_, comm_, Enqueue(collective, count), name));
    }
    // Never block on the stream: if a peer has died, it never drains.
    return vigil_.Await(name, [this, name]() -> absl::StatusOr<bool> {
      const int progress = cuda_.cuStreamQuery(stream_);
      int state = kNcclSuccess;
      MUSTER_RETURN_IF_ERROR(nccl_.Check(nccl_.ncclCommGetAsyncError(comm_, &state), name));
      if (state != kNcclInProgress) MUSTER_RETURN_IF_ERROR(nccl_.Check(state, name));
      if (progress == kCudaNotReady) return false;
      MUSTER_RETURN_IF_ERROR(cuda_.Check(progress, name));
      return true;
    });
  }

  absl::Status Download(std::span<uint32_t> output) override {
    return cuda_.Check(cuda_.cuMemcpyDtoH_v2(output.data(), output_, output.size_bytes()),
                       "copying from the GPU");
  }

  absl::Status Close() override {
    const int code = nccl_.ncclCommFinalize(comm_);
    MUSTER_RETURN_IF_ERROR(Settle(
        vigil_, nccl_, comm_, code == kNcclSuccess ? kNcclInProgress : code, "ncclCommFinalize"));
    // The handle is dead whatever this returns, so "in progress" cannot be followed up.
    const int destroyed = nccl_.ncclCommDestroy(std::exchange(comm_, nullptr));
    if (destroyed != kNcclInProgress)
      MUSTER_RETURN_IF_ERROR(nccl_.Check(destroyed, "ncclCommDestroy"));
    for (const DevicePointer buffer : {input_, output_}) {
      MUSTER_RETURN_IF_ERROR(cuda_.Check(cuda_.cuMemFree_v2(buffer), "cuMemFree"));
    }
    return cuda_.Check(cuda_.cuStreamDestroy_v2(stream_), "cuStreamDestroy");
  }

  void Abort() override {
    if (comm_ != nullptr) nccl_.ncclCommAbort(std::exchange(comm_, nullptr));
  }

 private:
  int Enqueue(Collective collective, size_t count) {
    const void* in = AsPointer(input_);
    void* out = AsPointer(output_);
    const size_t share = count / world_size_;
    switch (collective) {
      case Collective::kAllReduce:
        return nccl_.ncclAllReduce(in, out, count, kNcclUint32, kNcclSum, comm_, stream_);
      case Collective::kAllGather:
        return nccl_.ncclAllGather(in, out, share, kNcclUint32, comm_, stream_);
      case Collective::kReduceScatter:
        return nccl_.ncclReduceScatter(in, out, share, kNcclUint32, kNcclSum, comm_, stream_);
      default:
        return nccl_.ncclBroadcast(in, out, count, kNcclUint32, 0, comm_, stream_);
    }
  }

  Vigil& vigil_;
  const int device_;
  const std::string library_path_;
  CudaDriver cuda_;
  NcclLibrary nccl_;
  std::vector<NcclId> ids_;
  size_t world_size_ = 1;
  ncclComm* comm_ = nullptr;
  CUstream_st* stream_ = nullptr;
  DevicePointer input_ = 0;
  DevicePointer output_ = 0;
};

}  // namespace

std::unique_ptr<Backend> MakeNcclBackend(Vigil& vigil, int device, std::string library_path) {
  return std::make_unique<NcclBackend>(vigil, device, std::move(library_path));
}

}  // namespace muster::gpu
