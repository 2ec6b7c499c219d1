// What the self-test needs of a communicator: four collectives over 32-bit unsigned numbers,
// between an input and an output buffer. NCCL is one backend; a TCP ring is the other.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace muster::gpu {

// Reductions are sums, and a broadcast's root is rank 0.
enum class Collective { kAllReduce, kAllGather, kReduceScatter, kBroadcast };

// "all-reduce".
absl::string_view NameOf(Collective collective);

// Every rank makes the same calls in the same order: Prepare(), SwapIds() and Init(), then any of
// Upload(), Run() and Download(), then Close(). After a failure, only Abort().
class Backend {
 public:
  virtual ~Backend() = default;

  // Local set-up, with two buffers of `capacity` numbers.
  virtual absl::Status Prepare(size_t capacity) = 0;
  virtual absl::Status SwapIds() = 0;
  virtual absl::Status Init() = 0;

  // Fills the start of each buffer.
  virtual absl::Status Upload(std::span<const uint32_t> input,
                              std::span<const uint32_t> output) = 0;
  // Runs `collective` `times` times back to back, and waits for the last. `count` is the length of
  // the longer buffer, and a multiple of the number of ranks.
  virtual absl::Status Run(Collective collective, size_t count, int times) = 0;
  virtual absl::Status Download(std::span<uint32_t> output) = 0;

  // These two may hang, so report the result first.
  virtual absl::Status Close() = 0;
  virtual void Abort() = 0;
};

}  // namespace muster::gpu
