// Tests that a large release is delivered in slices, and that slicing loses and reorders nothing.
#include "server/runtime/outbox.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace muster::runtime {
namespace {

class OutboxTest : public ::testing::Test {
 protected:
  static constexpr core::LinkId kLarge = 1000;

  struct RecordingLink final : Link {
    using Link::Perform;
    void Perform(const core::Send& send) override { absl::StrAppend(&got, send.request_id, " "); }
    void Perform(const core::HangUp& /*hang_up*/) override { got += "closed"; }
    std::string got;
  };

  OutboxTest() {
    outbox_.set_request_slice([this] { EXPECT_FALSE(std::exchange(slice_is_due_, true)); });
    for (core::LinkId id = 0; id < links_.size(); ++id) outbox_.Add(id, links_.at(id));
  }

  // Sends reply `request_id` to the links from `begin` up to `end`, as one command.
  void Release(core::LinkId begin, core::LinkId end, uint64_t request_id) {
    for (core::LinkId id = begin; id < end; ++id) {
      outbox_.Deliver(id, core::Send{id, request_id, nullptr});
    }
    outbox_.EndCommand();
  }
  void RunSlices(size_t count = SIZE_MAX) {
    while (count-- > 0 && std::exchange(slice_is_due_, false)) outbox_.DeliverSlice();
  }
  size_t CountLinksWith(const std::string& got) const {
    return static_cast<size_t>(std::ranges::count(links_, got, &RecordingLink::got));
  }

  std::array<RecordingLink, kLarge + 100> links_;
  Outbox outbox_;
  bool slice_is_due_ = false;
};

TEST_F(OutboxTest, ASmallJobIsAnsweredBeforeALargeReleaseHasFinished) {
  Release(0, kLarge, 1);
  Release(kLarge, kLarge + 8, 2);
  EXPECT_EQ(CountLinksWith("1 "), Outbox::kLinksPerSlice);
  EXPECT_EQ(CountLinksWith("2 "), 8U);
  RunSlices();
  EXPECT_EQ(CountLinksWith("1 "), kLarge);
}

TEST_F(OutboxTest, ReleasesTakeTurns) {
  Release(0, kLarge, 1);
  Release(kLarge, kLarge + 100, 2);
  RunSlices(6);
  EXPECT_EQ(CountLinksWith("2 "), 100U);
  EXPECT_LT(CountLinksWith("1 "), kLarge / 4);
}

TEST_F(OutboxTest, EachLinkGetsItsEffectsOnceAndInOrder) {
  Release(0, kLarge, 1);
  RunSlices(2);
  Release(0, kLarge, 2);
  outbox_.Deliver(kLarge - 1, core::HangUp{kLarge - 1});
  outbox_.EndCommand();
  EXPECT_EQ(links_[kLarge - 1].got, "1 2 closed");
  outbox_.Remove(kLarge - 2);
  RunSlices();
  EXPECT_EQ(links_[kLarge - 2].got, "");
  EXPECT_EQ(CountLinksWith("1 2 "), kLarge - 2);
}

TEST_F(OutboxTest, CommittedRepliesGoOutBeforeARollbackAbortsTheirLinks) {
  Release(0, kLarge, 1);
  outbox_.AbortAll(absl::ResourceExhaustedError("the disk is full"));
  RunSlices();
  EXPECT_EQ(CountLinksWith("1 closed"), kLarge);
}

}  // namespace
}  // namespace muster::runtime
