#include "check/deep/compute_load.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/message_text.h"
#include "check/deep/gpu_context.h"
#include "check/deep/memory_patterns.h"
#include "gpu/nvml.h"

namespace muster::check {
namespace {

constexpr absl::Duration kLoadTime = absl::Seconds(20);
// How long one kernel launch should last: long enough to hide the gaps between launches, and far
// below the timeout of a display's watchdog.
constexpr absl::Duration kLaunchTime = absl::Milliseconds(200);
// These end the load even if the GPU's clock does not advance.
constexpr uint32_t kStepsMax = 1U << 30U;
constexpr size_t kLaunchesMax = 200;
// Healthy GPUs of one model differ by several percent under a power limit.
constexpr double kSlowShareOfCompute = 0.8;

struct Load {
  const char* test;
  const char* kernel;
  const char* ptx;
  // Compute capability, as 10 * major + minor.
  int capability_min;
  // Floating-point operations in one step of one thread.
  double operations;
};

constexpr const char* kArithmeticPtx =
#include "check/deep/arithmetic.inc"
    ;
constexpr const char* kTensorPtx =
#include "check/deep/tensor.inc"
    ;
constexpr std::array<Load, 2> kLoads = {{{kLoadTests[0], "arithmetic", kArithmeticPtx, 50, 32},
                                         {kLoadTests[1], "tensor", kTensorPtx, 75, 512}}};

// Counts how often the GPU is slowed for heat or power.
class ThrottlingSampler {
 public:
  explicit ThrottlingSampler(const std::string& uuid) : nvml_(gpu::Nvml::Load()) {
    if (nvml_.ok()) code_ = nvml_->Find(uuid, found_);
  }

  void Sample() {
    if (!nvml_.ok() || code_ != gpu::kNvmlSuccess) return;
    gpu::NvmlCount reasons = 0;
    code_ = nvml_->ReadHarmfulThrottling(found_.card, reasons);
    ++samples_;
    slowed_ += reasons != 0 ? 1 : 0;
    reasons_ |= reasons;
  }

  DeepResult Result(uint32_t index) const {
    const char* test = kLoadTests[2];
    if (!nvml_.ok()) return MakeSkippedResult(test, index, std::string(nvml_.status().message()));
    if (code_ != gpu::kNvmlSuccess) return MakeSkippedResult(test, index, nvml_->Explain(code_));
    if (samples_ == 0) return MakeSkippedResult(test, index, "no load ran");
    const std::string detail =
        absl::StrFormat("slowed for heat or power in %d of %d samples", slowed_, samples_);
    // A healthy GPU may touch its limit now and then.
    if (4 * slowed_ < samples_) return MakeDeepResult(test, index, absl::OkStatus(), detail);
    DeepResult result =
        MakeDeepResult(test, index,
                       Failure(absl::StrCat(detail, " (0x", absl::Hex(reasons_), ")"))
                           .Hint("check the cooling and the power supply"));
    result.set_slow(true);
    return result;
  }

 private:
  absl::StatusOr<gpu::Nvml> nvml_;
  gpu::NvmlGpu found_;
  int code_ = gpu::kNvmlSuccess;
  int samples_ = 0;
  int slowed_ = 0;
  gpu::NvmlCount reasons_ = 0;
};

Error Miscalculation(const std::string& history) {
  return Failure("it miscalculates: " + history).Hint("do not train on this GPU; replace it");
}

class LoadRunner {
 public:
  LoadRunner(const GpuContext& gpu, const Load& load, ThrottlingSampler& throttling)
      : gpu_(gpu),
        load_(load),
        throttling_(throttling),
        results_(size_t{gpu.blocks()} * GpuContext::kThreadsPerBlock) {}

  absl::StatusOr<DeepResult> Run() {
    MUSTER_ASSIGN_OR_RETURN(const int major, gpu_.Attribute(gpu::kCudaCapabilityMajor));
    MUSTER_ASSIGN_OR_RETURN(const int minor, gpu_.Attribute(gpu::kCudaCapabilityMinor));
    if (10 * major + minor < load_.capability_min)
      return MakeSkippedResult(load_.test, gpu_.index(), "the GPU is too old for this kernel");
    MUSTER_ASSIGN_OR_RETURN(kernel_, gpu_.LoadKernel(load_.ptx, load_.kernel));
    MUSTER_ASSIGN_OR_RETURN(buffer_, gpu_.Allocate(std::span(results_).size_bytes()));

    // Every GPU of a model goes through the same numbers of steps, so they can compare digests.
    std::vector<uint64_t> digests;
    Launch launch;
    uint32_t steps = 1;
    for (;; steps *= 2) {
      MUSTER_ASSIGN_OR_RETURN(launch, LaunchOnce(steps));
      digests.push_back(launch.digest);
      // The first launch may include the time to load the kernel.
      if ((launch.time >= kLaunchTime && steps > 1) || steps == kStepsMax) break;
    }
    std::vector<absl::Duration> times;
    for (absl::Duration total; total < kLoadTime && times.size() < kLaunchesMax;
         total += launch.time) {
      MUSTER_ASSIGN_OR_RETURN(launch, LaunchOnce(steps));
      throttling_.Sample();
      times.push_back(launch.time);
      if (launch.digest != digests.back())
        return Miscalculation(absl::StrCat("run ", times.size() + 1, " differs from the first"));
    }

    DeepResult result = MakeDeepResult(load_.test, gpu_.index(), absl::OkStatus(),
                                       Count(times.size() + 1, "run") + " gave equal results");
    result.mutable_digests()->Assign(digests.begin(), digests.end());
    // The speed is the median over the second half of the launches, when the GPU is warm.
    const std::span warm = std::span(times).subspan(times.size() / 2);
    std::sort(warm.begin(), warm.end());
    result.set_speed(load_.operations * steps * static_cast<double>(results_.size()) /
                     absl::ToDoubleSeconds(warm[warm.size() / 2]) / 1e12);
    result.set_unit("TFLOP/s");
    result.set_speed_class(absl::StrCat(gpu_.blocks(), " blocks"));
    result.set_slow_share(kSlowShareOfCompute);
    return result;
  }

 private:
  struct Launch {
    absl::Duration time;
    uint64_t digest = 0;
  };

  absl::StatusOr<Launch> LaunchOnce(uint32_t steps) {
    // Each block starts with different values, so that one which writes nothing differs from the
    // rest.
    std::iota(results_.begin(), results_.end(), 0U);
    MUSTER_RETURN_IF_ERROR(gpu_.cuda().Upload(buffer_, std::as_bytes(std::span(results_))));
    Launch launch;
    const auto queue = [&] { return gpu_.Launch(kernel_, {&buffer_, &steps}); };
    MUSTER_ASSIGN_OR_RETURN(launch.time, gpu_.Time("the kernel", queue));
    MUSTER_RETURN_IF_ERROR(
        gpu_.cuda().Download(std::as_writable_bytes(std::span(results_)), buffer_));
    for (size_t i = 0; i < results_.size(); ++i) {
      if (i < GpuContext::kThreadsPerBlock) {
        launch.digest = launch.digest * 1099511628211U + results_[i];
      } else if (results_[i] != results_[i % GpuContext::kThreadsPerBlock]) {
        return Miscalculation(absl::StrCat("blocks 0 and ", i / GpuContext::kThreadsPerBlock,
                                           " of one run give different results"));
      }
    }
    return launch;
  }

  const GpuContext& gpu_;
  const Load& load_;
  ThrottlingSampler& throttling_;
  CUfunc_st* kernel_ = nullptr;
  gpu::DevicePointer buffer_ = 0;
  std::vector<uint32_t> results_;
};

}  // namespace

absl::Status RunLoadTests(uint32_t index, const ResultCallback& add) {
  MUSTER_ASSIGN_OR_RETURN(const auto cuda, gpu::CudaDriver::Load());
  MUSTER_ASSIGN_OR_RETURN(const GpuContext context, GpuContext::Open(cuda, index));
  ThrottlingSampler throttling(context.uuid());
  for (const Load& load : kLoads) {
    const absl::StatusOr<DeepResult> result = LoadRunner(context, load, throttling).Run();
    add(result.ok() ? *result : MakeDeepResult(load.test, index, result.status()));
  }
  add(throttling.Result(index));
  const absl::StatusOr<uint64_t> tested = TestMemory(context);
  add(MakeDeepResult(kLoadTests[3], index, tested.status(),
                     FormatBytes(tested.value_or(0)) + " held every pattern"));
  return absl::OkStatus();
}

}  // namespace muster::check
