#include "check/deep/memory_patterns.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/message_text.h"

namespace muster::check {
namespace {

constexpr const char* kMemoryPtx =
#include "check/deep/memory.inc"
    ;
constexpr uint64_t kChunkBytesMax = uint64_t{1} << 30;
// An integrated GPU's memory is the host's too, and the host must go on running.
constexpr uint64_t kIntegratedBytesMax = uint64_t{4} << 30;
// Each seed's pattern is written as it is and inverted, so every bit holds both values.
constexpr uint64_t kPatternSeeds = 2;
constexpr uint64_t kPlantedBytesMax = uint64_t{1} << 20;

class MemoryTest {
 public:
  explicit MemoryTest(const GpuContext& gpu) : gpu_(gpu) {}

  absl::StatusOr<uint64_t> Run() {
    MUSTER_ASSIGN_OR_RETURN(kernel_, gpu_.LoadKernel(kMemoryPtx, "memory"));
    MUSTER_ASSIGN_OR_RETURN(errors_, gpu_.Allocate(sizeof(Errors)));
    MUSTER_ASSIGN_OR_RETURN(const uint64_t bytes, AllocateChunks());
    for (seed_ = 0; seed_ < kPatternSeeds; ++seed_) {
      for (const uint64_t mask : {uint64_t{0}, ~uint64_t{0}}) {
        mask_ = mask;
        // Everything is written before anything is read, which reveals two addresses that share a
        // memory cell.
        MUSTER_RETURN_IF_ERROR(RunKernel(/*errors=*/0));
        MUSTER_ASSIGN_OR_RETURN(const Errors errors, Compare());
        if (errors.count == 0) continue;
        return Failure(absl::StrFormat("%s of %s came back wrong, the first at 0x%x",
                                       Count(errors.count, "word"), FormatBytes(bytes),
                                       errors.first))
            .Hint("do not train on this GPU; reset it, and replace it if this recurs");
      }
    }
    // The comparison has to be able to fail, or its passes mean nothing. `seed_` has moved on, so
    // every word is wrong now.
    chunks_ = {{chunks_[0].start, std::min(chunks_[0].bytes, kPlantedBytesMax)}};
    MUSTER_ASSIGN_OR_RETURN(const Errors planted, Compare());
    if (planted.count != chunks_[0].bytes / sizeof(uint64_t))
      return Failure("the test did not notice a pattern that was wrong on purpose");
    return bytes;
  }

 private:
  struct Chunk {
    gpu::DevicePointer start;
    uint64_t bytes;
  };
  // The kernel's output: the number of wrong words, and the address of the first.
  struct Errors {
    uint64_t count = 0;
    uint64_t first = UINT64_MAX;
  };

  absl::StatusOr<uint64_t> AllocateChunks() {
    MUSTER_ASSIGN_OR_RETURN(const uint64_t free, gpu_.FreeBytes());
    MUSTER_ASSIGN_OR_RETURN(const int integrated, gpu_.Attribute(gpu::kCudaIntegrated));
    // The driver needs a little for itself.
    uint64_t wanted = integrated != 0 ? std::min(free / 2, kIntegratedBytesMax) : free - free / 64;
    wanted -= wanted % sizeof(uint64_t);
    uint64_t total = 0;
    while (total < wanted) {
      const uint64_t bytes = std::min(wanted - total, kChunkBytesMax);
      const absl::StatusOr<gpu::DevicePointer> start = gpu_.Allocate(bytes);
      if (!start.ok() && total == 0) return start.status();
      if (!start.ok()) break;
      chunks_.push_back({*start, bytes});
      total += bytes;
    }
    if (total == 0) return Failure("no memory is free");
    return total;
  }

  absl::Status RunKernel(gpu::DevicePointer errors) {
    for (Chunk& chunk : chunks_) {
      const auto queue = [&] {
        return gpu_.Launch(kernel_, {&chunk.start, &chunk.bytes, &seed_, &mask_, &errors});
      };
      MUSTER_RETURN_IF_ERROR(gpu_.Time("the kernel", queue).status());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Errors> Compare() {
    Errors errors;
    MUSTER_RETURN_IF_ERROR(gpu_.cuda().Upload(errors_, std::as_bytes(std::span(&errors, 1))));
    MUSTER_RETURN_IF_ERROR(RunKernel(errors_));
    MUSTER_RETURN_IF_ERROR(
        gpu_.cuda().Download(std::as_writable_bytes(std::span(&errors, 1)), errors_));
    return errors;
  }

  const GpuContext& gpu_;
  CUfunc_st* kernel_ = nullptr;
  gpu::DevicePointer errors_ = 0;
  std::vector<Chunk> chunks_;
  uint64_t seed_ = 0;
  uint64_t mask_ = 0;
};

}  // namespace

absl::StatusOr<uint64_t> TestMemory(const GpuContext& gpu) { return MemoryTest(gpu).Run(); }

}  // namespace muster::check
