// Decides when the other end of a session has been silent for too long, where a proxy answers
// HTTP/2's pings in its place. `Heartbeat` in store.proto describes the exchange.
//
// It counts heartbeat intervals and reads no clock, so that a process which was itself paused does
// not blame the other end. Each end of such a stream owns one, which is not thread-safe.
#pragma once

#include <cstdint>

#include "absl/time/time.h"

namespace muster {

// A message of this size or more is announced by a heartbeat.
inline constexpr uint64_t kAnnouncedBytesMin = uint64_t{64} << 10;

class HeartbeatMonitor {
 public:
  enum class Side { kClient, kStore };

  // Returns the interval that a store with this silence limit asks for.
  static absl::Duration IntervalFor(absl::Duration silence_limit);

  // `side` is the end that owns the monitor.
  HeartbeatMonitor(Side side, absl::Duration interval);

  // Call this for every message that arrives. `next_bytes` is the size that it announces, if any.
  void OnMessage(uint64_t next_bytes);
  // Forgets the silence so far, because this end was not listening.
  void ForgetSilence() { silent_intervals_ = 0; }
  // Call this once in each interval. It returns whether the other end now counts as gone.
  // `unsent_bytes` is how much this end must send before it listens again.
  bool OnInterval(uint64_t unsent_bytes = 0);

  absl::Duration interval() const { return interval_; }

 private:
  absl::Duration interval_;
  int64_t silent_intervals_max_;
  int64_t silent_intervals_ = 0;
  uint64_t announced_bytes_ = 0;
};

}  // namespace muster
