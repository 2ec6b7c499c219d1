// Plants in a job each kind of fault that only the comparison across the core's parts can find.
#include "server/core/common/invariants.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/core/jobs/job.h"

namespace muster::core {

namespace {

using ::testing::HasSubstr;

class InvariantsTest : public ::testing::Test {
 protected:
  InvariantsTest() {
    session_->Connect(1);
    job_.keys().Put("present", "value");
  }

  Call Begin(uint64_t id) {
    EXPECT_TRUE(session_->Begin(id, /*cache_reply=*/true));
    return {session_, id, context_.now};
  }

  void WaitForAbsentKey(const Call& call) {
    v1::Request request;
    request.mutable_wait()->add_keys("absent");
    job_.key_waits().Await(call, {}, request);
  }

  // Returns the violations, or the empty string.
  std::string Check(Invariants invariants = {}) const {
    invariants.AddQuota(context_.quota);
    session_->CheckInvariants(invariants);
    job_.CheckInvariants(invariants);
    return std::string(invariants.Finish().message());
  }

  Context context_{{}, absl::UnixEpoch()};
  Job job_{context_, "llama"};
  SessionPtr session_ = std::make_shared<Session>(context_, 1, "id", v1::Process(), "llama");
};

TEST_F(InvariantsTest, AJobWithKeysRepliesAndWaitersPasses) {
  Begin(1).Fail(absl::InternalError("a reply that is cached"));
  WaitForAbsentKey(Begin(2));
  EXPECT_EQ(Check(), "");
}

TEST_F(InvariantsTest, BytesThatNothingAccountsForAreFound) {
  const Reservation leaked(job_.quota(), 1);
  EXPECT_EQ(Check(), "a quota differs from the sum of its reservations");
}

TEST_F(InvariantsTest, ARequestThatWasDroppedIsFound) {
  Begin(1);
  EXPECT_EQ(Check(), "a request is neither answered nor waiting");
}

TEST_F(InvariantsTest, AWaiterThatWasAlreadyAnsweredIsFound) {
  const Call call = Begin(1);
  WaitForAbsentKey(call);
  call.Succeed();
  EXPECT_EQ(Check(), "a waiter has no session that expects its answer");
}

TEST_F(InvariantsTest, AWaiterWithoutATimerIsFound) {
  Invariants invariants;
  invariants.AddWaiter(Begin(1).key(), Timer());
  EXPECT_EQ(Check(invariants), "a waiter has no timer");
}

TEST_F(InvariantsTest, AWriteThatWokeNobodyIsFound) {
  WaitForAbsentKey(Begin(1));
  job_.keys().Put("absent", "written without Announce()");
  EXPECT_THAT(Check(), HasSubstr("a call still waits for a key that has been set"));
}

}  // namespace

}  // namespace muster::core
