#include "check/plan/rated_bandwidth.h"
#include "base/network_interfaces.h"

#include <gtest/gtest.h>

namespace muster::check {
namespace {

class RatedBandwidth : public testing::Test {
 protected:
  RatedBandwidth() {
    node_.set_workers(2);
    node_.add_gpus();
    transport_.set_used_network(true);
    transport_.set_planned_busbw(24);
    transport_.add_adapters()->set_name("eth0");
    for (const char* adapter : {"0", "1", "2"}) (*transport_.mutable_adapter_rates())[adapter] = 50;
  }

  double Rate() const { return RatedBusbw(node_, transport_); }

  Node node_;
  Transport transport_;
};

TEST_F(RatedBandwidth, IsWhatNcclPlanned) { EXPECT_EQ(Rate(), 24); }

TEST_F(RatedBandwidth, IsTheAdaptersOnAnNvswitchServerThatLacksGpudirect) {
  node_.mutable_gpus(0)->set_nvswitch(true);
  EXPECT_EQ(Rate(), 100);
  transport_.mutable_adapters(0)->set_supports_gpudirect(true);
  EXPECT_EQ(Rate(), 24);
}

TEST_F(RatedBandwidth, IsLowWhereGpusTalkThroughTheCpu) {
  transport_.set_through_cpu(true);
  EXPECT_EQ(Rate(), 4);
}

TEST_F(RatedBandwidth, OfSocketsNeedsAPhysicalInterfaceAndStopsAtTenGigabits) {
  transport_.set_network("Socket");
  Interface& interface = *node_.add_interfaces();
  interface.set_name("eth0");
  for (const auto& [speed, rating] : {std::pair(0.0, 0.0), {0.125, 0.125}, {12.5, 1.25}}) {
    interface.set_speed(speed);
    EXPECT_EQ(Rate(), rating);
  }
}

}  // namespace
}  // namespace muster::check
