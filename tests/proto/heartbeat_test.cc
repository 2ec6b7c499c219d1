// Tests when each end of a session gives up on the other's heartbeats.
#include "proto/heartbeat.h"

#include <gtest/gtest.h>

namespace muster {
namespace {

using Side = HeartbeatMonitor::Side;

constexpr absl::Duration kLimit = absl::Seconds(30);

HeartbeatMonitor MonitorOf(Side side) { return {side, HeartbeatMonitor::IntervalFor(kLimit)}; }

// Returns the least time that can have passed since the last message when `monitor` gives up.
absl::Duration SilenceAllowedBy(HeartbeatMonitor& monitor, uint64_t unsent_bytes = 0) {
  absl::Duration silence;
  while (!monitor.OnInterval(unsent_bytes)) silence += monitor.interval();
  return silence;
}

TEST(HeartbeatTest, TheStoreWaitsTheWholeLimitAfterAHeartbeatWasDue) {
  HeartbeatMonitor monitor = MonitorOf(Side::kStore);
  EXPECT_EQ(SilenceAllowedBy(monitor), monitor.interval() + kLimit);
}

TEST(HeartbeatTest, AClientGivesUpInTimeToReconnect) {
  HeartbeatMonitor monitor = MonitorOf(Side::kClient);
  EXPECT_LT(SilenceAllowedBy(monitor) + monitor.interval(), kLimit);
}

TEST(HeartbeatTest, OnlyTheAnnouncedMessageGetsMoreTime) {
  HeartbeatMonitor monitor = MonitorOf(Side::kClient);
  const absl::Duration usual = SilenceAllowedBy(monitor);
  monitor.OnMessage(uint64_t{10} << 20);
  EXPECT_EQ(SilenceAllowedBy(monitor), usual + absl::Seconds(80));
  monitor.OnMessage(0);
  EXPECT_EQ(SilenceAllowedBy(monitor), usual);
}

TEST(HeartbeatTest, AStoreThatIsBusySendingWaitsLongerButNotForever) {
  HeartbeatMonitor monitor = MonitorOf(Side::kStore);
  const absl::Duration usual = SilenceAllowedBy(monitor);
  monitor.ForgetSilence();
  EXPECT_EQ(SilenceAllowedBy(monitor, uint64_t{20} << 20), usual + absl::Seconds(160));
}

}  // namespace
}  // namespace muster
