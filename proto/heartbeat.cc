#include "proto/heartbeat.h"

#include <algorithm>

#include "base/limits.h"

namespace muster {
namespace {

// The slowest link, in bytes a second, over which a large message still arrives in time.
constexpr uint64_t kTransferRateMin = uint64_t{128} << 10;
// The store waits for the whole silence limit after the first heartbeat that fails to come.
constexpr int64_t kStoreSilentIntervalsMax = kClientPingsPerSilence + 1;
// As with keepalive pings, a client gives up sooner than the store would.
constexpr int64_t kClientSilentIntervalsMax =
    kClientPingsPerSilence / kClientTimeoutsPerSilence + 1;

}  // namespace

absl::Duration HeartbeatMonitor::IntervalFor(absl::Duration silence_limit) {
  return silence_limit / kClientPingsPerSilence;
}

HeartbeatMonitor::HeartbeatMonitor(Side side, absl::Duration interval)
    : interval_(interval),
      silent_intervals_max_(side == Side::kStore ? kStoreSilentIntervalsMax
                                                 : kClientSilentIntervalsMax) {}

void HeartbeatMonitor::OnMessage(uint64_t next_bytes) {
  silent_intervals_ = 0;
  announced_bytes_ = std::min<uint64_t>(next_bytes, kReplyBytesMax);
}

bool HeartbeatMonitor::OnInterval(uint64_t unsent_bytes) {
  const absl::Duration transfer_time =
      absl::Seconds(static_cast<int64_t>((announced_bytes_ + unsent_bytes) / kTransferRateMin));
  return ++silent_intervals_ > silent_intervals_max_ + transfer_time / interval_;
}

}  // namespace muster
