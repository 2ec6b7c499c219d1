// Tests that delayed reads and paced writes run once each, and in the right order.
#include "server/net/grpc_pacing.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace muster::net {
namespace {

using ::testing::ElementsAre;

class GrpcPacingTest : public ::testing::Test {
 protected:
  // Returns a completion that records `name`. The one called "last" also stops the loop.
  Completion Record(const std::string& name) {
    return [this, name](bool /*ok*/) {
      completed_.push_back(name);
      if (name == "last") loop_.Stop();
    };
  }

  EventLoop loop_;
  std::vector<std::string> completed_;
};

TEST_F(GrpcPacingTest, EachReadDelayEndsOnceWhetherOrNotAReplyComes) {
  ReadDelays delays(loop_);
  delays.CountSession(1);
  EXPECT_FALSE(delays.IsWorthwhile());
  delays.CountSession(99);
  EXPECT_TRUE(delays.IsWorthwhile());
  const Completion first = Record("first");
  const Completion answered = Record("answered");
  const Completion last = Record("last");
  delays.Add(first);
  delays.End(delays.Add(answered));
  // This delay starts too late to end together with the first, so the alarm must be set again.
  Alarm later(loop_, [&] { delays.Add(last); });
  later.Set(absl::Milliseconds(10));
  loop_.Run();
  EXPECT_THAT(completed_, ElementsAre("answered", "first", "last"));
}

TEST_F(GrpcPacingTest, OtherWorkRunsBetweenLargeWrites) {
  constexpr size_t kLarge = size_t{8} << 20;
  WritePacer pacer(loop_);
  const Completion first = [this](bool /*ok*/) { loop_.Post([this] { Record("other")(true); }); };
  const Completion last = Record("last");
  pacer.Add(kLarge, first);
  pacer.Add(kLarge, last);
  loop_.Run();
  EXPECT_THAT(completed_, ElementsAre("other", "last"));
}

}  // namespace
}  // namespace muster::net
