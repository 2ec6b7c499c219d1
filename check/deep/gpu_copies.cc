#include "check/deep/gpu_copies.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "check/deep/gpu_context.h"
#include "gpu/nvml.h"

namespace muster::check {
namespace {

constexpr size_t kCopyBytesMax = size_t{256} << 20;
constexpr int kCopyTimings = 5;
// A link that has lost half its lanes, or one generation, copies at half the speed.
constexpr double kSlowShareOfCopies = 0.6;

class CopyTest {
 public:
  explicit CopyTest(const ResultCallback& add) : add_(add), nvml_(gpu::Nvml::Load()) {}

  absl::Status Run() {
    MUSTER_ASSIGN_OR_RETURN(cuda_, gpu::CudaDriver::Load());
    MUSTER_ASSIGN_OR_RETURN(const std::vector<gpu::Gpu> listed, cuda_.ListGpus());
    for (uint32_t index = 0; index < listed.size(); ++index) {
      MUSTER_ASSIGN_OR_RETURN(GpuContext context, GpuContext::Open(cuda_, index));
      MUSTER_ASSIGN_OR_RETURN(const size_t free, context.FreeBytes());
      bytes_ = std::min(bytes_, free / 4 / sizeof(uint64_t) * sizeof(uint64_t));
      MUSTER_ASSIGN_OR_RETURN(buffers_.emplace_back(), context.Allocate(bytes_));
      gpus_.push_back(std::move(context));
    }
    for (const GpuContext& context : gpus_) {
      const absl::Status status = CopyWithHost(context);
      if (!status.ok()) add_(MakeDeepResult(kFromHost, context.index(), status));
    }
    for (const GpuContext& from : gpus_) {
      const GpuContext& to = gpus_[(from.index() + 1) % gpus_.size()];
      const absl::StatusOr<DeepResult> copied = CopyToPeer(from, to);
      DeepResult result =
          copied.ok() ? *copied : MakeDeepResult(kToPeer, from.index(), copied.status());
      if (&to != &from) result.set_peer(to.index());
      add_(std::move(result));
    }
    return absl::OkStatus();
  }

 private:
  static constexpr const char* kFromHost = "copy from the host";
  static constexpr const char* kToHost = "copy to the host";
  static constexpr const char* kToPeer = "copy between GPUs";

  // Returns NVML's handle for the GPU, or null if NVML cannot find it.
  nvmlDevice_st* CardOf(const GpuContext& context) const {
    gpu::NvmlGpu found;
    return nvml_.ok() && nvml_->Find(context.uuid(), found) == gpu::kNvmlSuccess ? found.card
                                                                                 : nullptr;
  }

  // Returns the default speed class. Unless more is known about the wiring, a GPU is compared only
  // with the GPUs at the same position on other nodes.
  std::string PositionOf(const GpuContext& context) const {
    return absl::StrCat("GPU ", context.index(), " of ", gpus_.size());
  }

  // Moves this thread to the CPUs nearest the GPU, so that new host memory is allocated near it.
  // Returns the speed class: GPUs of one class should then copy equally fast.
  std::string MoveThreadNear(const GpuContext& context) const {
    nvmlDevice_st* card = CardOf(context);
    unsigned lanes = 0;
    if (card == nullptr ||
        gpu::CallNvml(nvml_->nvmlDeviceSetCpuAffinity, card) != gpu::kNvmlSuccess ||
        gpu::CallNvml(nvml_->nvmlDeviceGetMaxPcieLinkWidth, card, &lanes) != gpu::kNvmlSuccess) {
      return PositionOf(context);
    }
    // Only a server with an NVSwitch is known to wire all its GPUs alike.
    return IsOnSwitch(context) ? absl::StrCat("x", lanes) : PositionOf(context);
  }

  bool IsOnSwitch(const GpuContext& context) const {
    nvmlDevice_st* card = CardOf(context);
    int remote = 0;
    return card != nullptr &&
           gpu::CallNvml(nvml_->nvmlDeviceGetNvLinkRemoteDeviceType, card, 0U, &remote) ==
               gpu::kNvmlSuccess &&
           remote == gpu::kNvmlLinkToSwitch;
  }

  // Each call writes different data, so that a copy which does nothing is noticed.
  void FillWithNewData(std::span<uint64_t> words) {
    for (uint64_t& word : words) word = ++words_filled_ * 0x9e3779b97f4a7c15U;
  }

  absl::StatusOr<DeepResult> TimeCopy(const char* test, const GpuContext& context,
                                      const std::string& speed_class,
                                      const std::function<int()>& queue) const {
    absl::Duration best = absl::InfiniteDuration();
    for (int i = 0; i < kCopyTimings; ++i) {
      MUSTER_ASSIGN_OR_RETURN(const absl::Duration taken, context.Time("the copy", queue));
      best = std::min(best, taken);
    }
    DeepResult result = MakeDeepResult(test, context.index(), absl::OkStatus(),
                                       FormatBytes(bytes_) + " arrived unchanged");
    result.set_speed(static_cast<double>(bytes_) / absl::ToDoubleSeconds(best) / 1e9);
    result.set_unit("GB/s");
    result.set_speed_class(speed_class);
    result.set_slow_share(kSlowShareOfCopies);
    return result;
  }

  static Error Corrupted() {
    return Failure("the data arrived changed")
        .Hint("do not train here; check the GPU, its PCIe slot, and the IOMMU and ACS settings");
  }

  absl::Status CopyWithHost(const GpuContext& context) {
    MUSTER_RETURN_IF_ERROR(context.MakeCurrent());
    const std::string speed_class = MoveThreadNear(context);
    void* pinned = nullptr;
    MUSTER_RETURN_IF_ERROR(
        cuda_.Check(cuda_.cuMemAllocHost_v2(&pinned, 2 * bytes_), "pinning host memory"));
    const std::span both(static_cast<uint64_t*>(pinned), 2 * bytes_ / sizeof(uint64_t));
    const std::span sent = both.first(both.size() / 2);
    const std::span received = both.last(both.size() / 2);
    FillWithNewData(both);
    const gpu::DevicePointer buffer = buffers_[context.index()];
    const auto upload = [&] {
      return cuda_.cuMemcpyHtoDAsync_v2(buffer, sent.data(), bytes_, context.stream());
    };
    const auto download = [&] {
      return cuda_.cuMemcpyDtoHAsync_v2(received.data(), buffer, bytes_, context.stream());
    };
    MUSTER_ASSIGN_OR_RETURN(DeepResult up, TimeCopy(kFromHost, context, speed_class, upload));
    MUSTER_ASSIGN_OR_RETURN(DeepResult down, TimeCopy(kToHost, context, speed_class, download));
    const bool unchanged = std::equal(sent.begin(), sent.end(), received.begin());
    MUSTER_RETURN_IF_ERROR(cuda_.Check(cuda_.cuMemFreeHost(pinned), "cuMemFreeHost"));
    if (!unchanged) return Corrupted();
    add_(std::move(up));
    add_(std::move(down));
    return absl::OkStatus();
  }

  absl::StatusOr<DeepResult> CopyToPeer(const GpuContext& from, const GpuContext& to) {
    if (&from == &to) return MakeSkippedResult(kToPeer, from.index(), "there is no other GPU");
    int can_access = 0;
    MUSTER_RETURN_IF_ERROR(
        cuda_.Check(cuda_.cuDeviceCanAccessPeer(&can_access, from.device(), to.device()),
                    "cuDeviceCanAccessPeer"));
    if (can_access == 0)
      return MakeSkippedResult(kToPeer, from.index(), "the GPUs have no peer access");
    MUSTER_RETURN_IF_ERROR(from.MakeCurrent());
    const int enabled = cuda_.cuCtxEnablePeerAccess(to.context(), 0);
    if (enabled != gpu::kCudaPeerAccessAlreadyEnabled)
      MUSTER_RETURN_IF_ERROR(cuda_.Check(enabled, "cuCtxEnablePeerAccess"));

    std::vector<uint64_t> sent(bytes_ / sizeof(uint64_t));
    std::vector<uint64_t> received(sent.size());
    FillWithNewData(sent);
    MUSTER_RETURN_IF_ERROR(cuda_.Upload(buffers_[from.index()], std::as_bytes(std::span(sent))));
    const auto copy = [&] {
      return cuda_.cuMemcpyPeerAsync(buffers_[to.index()], to.context(), buffers_[from.index()],
                                     from.context(), bytes_, from.stream());
    };
    MUSTER_ASSIGN_OR_RETURN(
        DeepResult result,
        TimeCopy(kToPeer, from, IsOnSwitch(from) ? "NVSwitch" : PositionOf(from), copy));
    MUSTER_RETURN_IF_ERROR(to.MakeCurrent());
    MUSTER_RETURN_IF_ERROR(
        cuda_.Download(std::as_writable_bytes(std::span(received)), buffers_[to.index()]));
    if (received != sent) return Corrupted();
    return result;
  }

  const ResultCallback& add_;
  const absl::StatusOr<gpu::Nvml> nvml_;
  gpu::CudaDriver cuda_;
  std::vector<GpuContext> gpus_;
  std::vector<gpu::DevicePointer> buffers_;
  size_t bytes_ = kCopyBytesMax;
  uint64_t words_filled_ = 0;
};

}  // namespace

absl::Status TestCopies(const ResultCallback& add) { return CopyTest(add).Run(); }

}  // namespace muster::check
