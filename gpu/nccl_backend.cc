#include "gpu/nccl_backend.h"

#include "absl/strings/str_cat.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "gpu/nccl_id_exchange.h"
#include "gpu/nccl_init.h"
#include "gpu/nccl_wait.h"
#include "gpu/rank_compatibility.h"
#include "muster/nccl.h"

namespace muster::gpu {
namespace {

void* AsPointer(DevicePointer pointer) {
  return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr): NCCL takes these.
}

class NcclBackend final : public Backend {
 public:
  NcclBackend(Watchdog& watchdog, int device, std::string library_path)
      : watchdog_(watchdog), device_(device), library_path_(std::move(library_path)) {}

  absl::Status Prepare(size_t capacity) override {
    MUSTER_ASSIGN_OR_RETURN(cuda_, CudaDriver::Load());
    MUSTER_ASSIGN_OR_RETURN(nccl_, NcclLibrary::Load(library_path_));
    MUSTER_RETURN_IF_ERROR(cuda_.Select(device_));
    const size_t bytes = capacity * sizeof(uint32_t);
    for (DevicePointer* buffer : {&input_, &output_}) {
      MUSTER_RETURN_IF_ERROR(
          cuda_.Check(cuda_.cuMemAlloc_v2(buffer, bytes), "allocating " + FormatBytes(bytes)));
    }
    for (CUevent_st** event : {&start_, &stop_}) {
      MUSTER_RETURN_IF_ERROR(cuda_.Check(cuda_.cuEventCreate(event, 0), "cuEventCreate"));
    }
    return cuda_.Check(cuda_.cuStreamCreate(&stream_, kCudaStreamNonBlocking), "cuStreamCreate");
  }

  absl::Status ExchangeIds() override {
    MUSTER_ASSIGN_OR_RETURN(const Gpu gpu, cuda_.Current());
    MUSTER_RETURN_IF_ERROR(CheckRanksAreCompatible(watchdog_, nccl_, gpu));
    MUSTER_ASSIGN_OR_RETURN(ids_, ExchangeNcclIds(watchdog_, nccl_, NcclOptions().ranks_per_id));
    return absl::OkStatus();
  }

  absl::Status Init() override {
    world_size_ =
        static_cast<size_t>(watchdog_.client().membership().value_or(Membership()).world_size);
    // Use a blocking communicator, because a non-blocking one starts a thread for each collective,
    // and that would count in the timings.
    MUSTER_ASSIGN_OR_RETURN(comm_, InitBlocking(watchdog_, cuda_, nccl_, ids_));
    return absl::OkStatus();
  }

  absl::Status Upload(std::span<const uint32_t> input, std::span<const uint32_t> output) override {
    MUSTER_RETURN_IF_ERROR(cuda_.Upload(input_, std::as_bytes(input)));
    return cuda_.Upload(output_, std::as_bytes(output));
  }

  absl::Status Run(Collective collective, size_t count) override {
    return RunBetweenEvents(collective, count, kNcclUint32, 1);
  }

  // The time comes from the GPU's own clock, so a busy host or a slow store does not change it.
  absl::StatusOr<absl::Duration> Time(Collective collective, size_t count, int times) override {
    MUSTER_RETURN_IF_ERROR(RunBetweenEvents(collective, count, kNcclFloat32, times));
    return cuda_.TimeBetween(start_, stop_);
  }

  absl::Status Download(std::span<uint32_t> output) override {
    return cuda_.Download(std::as_writable_bytes(output), output_);
  }

  absl::Status Close() override {
    MUSTER_RETURN_IF_ERROR(nccl_.Check(nccl_.ncclCommFinalize(comm_), "ncclCommFinalize"));
    MUSTER_RETURN_IF_ERROR(
        nccl_.Check(nccl_.ncclCommDestroy(std::exchange(comm_, nullptr)), "ncclCommDestroy"));
    for (const DevicePointer buffer : {input_, output_}) {
      MUSTER_RETURN_IF_ERROR(cuda_.Check(cuda_.cuMemFree_v2(buffer), "cuMemFree"));
    }
    return cuda_.Check(cuda_.cuStreamDestroy_v2(stream_), "cuStreamDestroy");
  }

  void Abort() override {
    // Aborting frees the communicator, which a call that has not returned may still be using.
    if (comm_ != nullptr && !call_.valid()) nccl_.ncclCommAbort(std::exchange(comm_, nullptr));
  }

 private:
  // Runs `collective` `times` times between the events `start_` and `stop_`, and waits for it.
  absl::Status RunBetweenEvents(Collective collective, size_t count, int type, int times) {
    const absl::string_view name = NameOf(collective);
    // Enqueue from a background thread, because these calls can block: NCCL connects to the other
    // ranks inside the first one, and any call blocks once the stream is full.
    MUSTER_ASSIGN_OR_RETURN(call_,
                            StartBackgroundCall(cuda_, [this, collective, count, type, times] {
                              CallResult result;
                              result.cuda = cuda_.cuEventRecord(start_, stream_);
                              for (int i = 0; i < times && result.nccl == kNcclSuccess; ++i) {
                                result.nccl = Enqueue(collective, count, type);
                              }
                              if (result.cuda == kCudaSuccess)
                                result.cuda = cuda_.cuEventRecord(stop_, stream_);
                              return result;
                            }));
    // Poll the stream instead of blocking on it, because it never drains if another rank has died.
    return AwaitNccl(watchdog_, nccl_, name, [this, name]() -> absl::StatusOr<bool> {
      if (call_.valid()) {
        MUSTER_RETURN_IF_ERROR(PollBackgroundCall(watchdog_, cuda_, nccl_, call_, name).status());
      }
      const int progress = call_.valid() ? kCudaNotReady : cuda_.cuStreamQuery(stream_);
      MUSTER_RETURN_IF_ERROR(PollCommunicator(watchdog_, nccl_, comm_, name).status());
      if (progress == kCudaNotReady) return false;
      MUSTER_RETURN_IF_ERROR(cuda_.Check(progress, name));
      return true;
    });
  }

  int Enqueue(Collective collective, size_t count, int type) {
    const void* in = AsPointer(input_);
    void* out = AsPointer(output_);
    const size_t share = count / world_size_;
    switch (collective) {
      case Collective::kAllReduce:
        return nccl_.ncclAllReduce(in, out, count, type, kNcclSum, comm_, stream_);
      case Collective::kAllGather:
        return nccl_.ncclAllGather(in, out, share, type, comm_, stream_);
      case Collective::kReduceScatter:
        return nccl_.ncclReduceScatter(in, out, share, type, kNcclSum, comm_, stream_);
      default:
        return nccl_.ncclBroadcast(in, out, count, type, 0, comm_, stream_);
    }
  }

  Watchdog& watchdog_;
  const int device_;
  const std::string library_path_;
  CudaDriver cuda_;
  NcclLibrary nccl_;
  std::vector<NcclId> ids_;
  size_t world_size_ = 1;
  ncclComm* comm_ = nullptr;
  // The background call. It is valid while another thread may be inside NCCL.
  std::future<CallResult> call_;
  CUstream_st* stream_ = nullptr;
  CUevent_st* start_ = nullptr;
  CUevent_st* stop_ = nullptr;
  DevicePointer input_ = 0;
  DevicePointer output_ = 0;
};

}  // namespace

std::unique_ptr<Backend> MakeNcclBackend(Watchdog& watchdog, int device, std::string library_path) {
  return std::make_unique<NcclBackend>(watchdog, device, std::move(library_path));
}

}  // namespace muster::gpu
