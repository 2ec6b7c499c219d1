// The end of each worker's output, which a launcher keeps in memory for `muster logs`. Old output
// is dropped to make room, so no reader can hold a worker up.
//
// The Runtime owns the KeptOutput, and shares each OutputBuffer with the routes that fill it. Any
// thread may call either.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "base/limits.h"
#include "muster/v1/store.pb.h"

namespace muster::launcher {

// One worker's stdout and stderr, in the order in which they reached the launcher.
class OutputBuffer {
 public:
  void Append(absl::string_view bytes);
  // Call each of these once for each stream that the worker has.
  void BeginStream();
  void EndStream();
  void Shrink(size_t capacity);
  // Returns what it has from `offset` on.
  v1::WorkerOutput Read(uint64_t offset) const;

 private:
  mutable std::mutex mutex_;
  // mutex_ guards all of these. `bytes_` is the end of the output, and may exceed `capacity_`.
  std::string bytes_;
  size_t capacity_ = kKeptOutputBytes;
  uint64_t total_ = 0;
  int begun_streams_ = 0;
  int ended_streams_ = 0;
};

class KeptOutput {
 public:
  // Returns a buffer for each worker of a new attempt, in local-rank order.
  std::vector<std::shared_ptr<OutputBuffer>> AddAttempt(uint64_t number,
                                                        const v1::NodeReport::Place& place);
  // Returns no data if the worker has not been started.
  v1::WorkerOutput Read(const v1::LogsRequest& request) const;

 private:
  struct Attempt {
    uint64_t number;
    uint32_t first_rank;
    std::vector<std::shared_ptr<OutputBuffer>> buffers;
  };

  mutable std::mutex mutex_;
  // Newest first. Guarded by mutex_.
  std::deque<Attempt> attempts_;
};

}  // namespace muster::launcher
