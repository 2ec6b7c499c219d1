// The interface through which the self-test runs collectives: four collectives over 32-bit numbers,
// from an input buffer to an output buffer. It has two implementations, NCCL (gpu/nccl_backend.h)
// and the check's TCP ring.
//
// The caller of RunSelfTest() owns the backend, and calls it from one thread.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace muster::gpu {

// Reductions are sums, and a broadcast's root is rank 0.
enum class Collective { kAllReduce, kAllGather, kReduceScatter, kBroadcast };

// Returns the name that users see, such as "all-reduce".
absl::string_view NameOf(Collective collective);

// Every rank makes the same calls in the same order: Prepare(), ExchangeIds() and Init(), then any
// of Upload(), Run(), Time() and Download(), then Close(). After a failure, only Abort() may be
// called.
class Backend {
 public:
  virtual ~Backend() = default;

  // Does the set-up that needs no other rank, and allocates two buffers of `capacity` numbers each.
  virtual absl::Status Prepare(size_t capacity) = 0;
  // Exchanges through the store what ranks need to find each other: NCCL's ids, or addresses.
  virtual absl::Status ExchangeIds() = 0;
  // Connects this rank to the others.
  virtual absl::Status Init() = 0;

  // Copies `input` and `output` to the start of the backend's input and output buffers.
  virtual absl::Status Upload(std::span<const uint32_t> input,
                              std::span<const uint32_t> output) = 0;
  // Runs `collective` once on unsigned integers, whose sums are exact, and waits for it. `count` is
  // the length of the longer buffer, and a multiple of the number of ranks.
  virtual absl::Status Run(Collective collective, size_t count) = 0;
  // Runs `collective` `times` times back to back, on the kind of number that training uses, and
  // returns the total time. It leaves the output buffer undefined.
  virtual absl::StatusOr<absl::Duration> Time(Collective collective, size_t count, int times) = 0;
  // Copies the start of the output buffer to `output`.
  virtual absl::Status Download(std::span<uint32_t> output) = 0;

  // Close() tears down after a success, and Abort() after a failure. Either may hang, so report the
  // test's result before calling it.
  virtual absl::Status Close() = 0;
  virtual void Abort() = 0;
};

}  // namespace muster::gpu
