// Measures from /proc how much CPU time and I/O each worker uses, together with its descendants.
//
// WorkerProbes owns the meter, which is not thread-safe. Any thread may call the other functions.
#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "absl/time/time.h"

namespace muster::launcher {

// For each worker: its pid, and then those of its descendants, parents before their children.
using ProcessTrees = std::vector<std::vector<pid_t>>;
ProcessTrees FindProcessTrees(const std::vector<int>& workers);

// Returns the letter for the process's state in /proc, or 'Z' if it has gone.
char ProcessState(pid_t pid);

class EffortMeter {
 public:
  struct Rates {
    uint32_t cpu_percent;
    // It covers files, pipes and TCP.
    uint64_t io_bytes_per_second;
    // Whether the main thread of any of its processes has read or written a file or a pipe.
    bool main_threads_do_io;
  };

  // Takes a reading, unless the last one is recent. On a host with many processes readings are
  // further apart, so that over minutes they take about a hundredth of a core.
  void MaybeRead(const std::vector<int>& workers);
  void Clear() { readings_.clear(); }
  // Returns the rates over the last `intervals` between readings, or as many as there are. Returns
  // nullopt if there are none.
  std::optional<Rates> RatesOf(size_t local_rank, size_t intervals) const;

 private:
  struct Usage {
    int64_t cpu_ticks = 0;
    int64_t io_bytes = 0;
    int64_t main_threads_io_bytes = 0;
    // Since the first reading.
    int64_t tcp_bytes = 0;
  };
  struct Reading {
    absl::Time time;
    std::vector<Usage> workers;
  };

  static void AddUsage(pid_t pid, Usage& usage);

  std::deque<Reading> readings_;
  // As of the last reading.
  std::map<uint64_t, uint64_t> tcp_bytes_;
  // Readings are allowed a hundredth of the time that passes.
  absl::Time allowance_used_until_ = absl::InfinitePast();
  absl::Time next_reading_ = absl::InfinitePast();
};

}  // namespace muster::launcher
