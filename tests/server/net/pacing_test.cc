#include "server/net/postponed.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace muster::net {
namespace {

using ::testing::ElementsAre;

class PostponedTest : public ::testing::Test {
 protected:
  Completion Note(const std::string& name) {
    return [this, name](bool /*ok*/) {
      notes_.push_back(name);
      if (name == "last") loop_.Stop();
    };
  }

  EventLoop loop_;
  std::vector<std::string> notes_;
};

TEST_F(PostponedTest, EachReadDelayEndsOnceWhetherOrNotAReplyComes) {
  ReadDelays delays(loop_);
  delays.CountSession(1);
  EXPECT_FALSE(delays.pays());
  delays.CountSession(99);
  EXPECT_TRUE(delays.pays());
  const Completion first = Note("first");
  const Completion answered = Note("answered");
  const Completion last = Note("last");
  delays.Add(first);
  delays.End(delays.Add(answered));
  // Too young to end with the first, so the alarm must be set again.
  Alarm later(loop_, [&] { delays.Add(last); });
  later.Set(absl::Milliseconds(10));
  loop_.Run();
  EXPECT_THAT(notes_, ElementsAre("answered", "first", "last"));
}

TEST_F(PostponedTest, OtherWorkRunsBetweenLargeWrites) {
  constexpr size_t kLarge = size_t{8} << 20;
  WritePacer pacer(loop_);
  const Completion first = [this](bool /*ok*/) { loop_.Post([this] { Note("other")(true); }); };
  const Completion last = Note("last");
  pacer.Add(kLarge, first);
  pacer.Add(kLarge, last);
  loop_.Run();
  EXPECT_THAT(notes_, ElementsAre("other", "last"));
}

}  // namespace
}  // namespace muster::net
