// Tests that effects are held for exactly as long as a commit or the fence requires.
#include "server/runtime/held_effects.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace muster::runtime {
namespace {

// Returns whether a reply, which has `id` for its request's, is held.
bool Holds(HeldEffects& held, core::LinkId link, uint64_t id, uint64_t commit) {
  core::Effects effects = {core::Send{link, id, nullptr}};
  return held.MaybeHold(effects, commit, absl::UnixEpoch());
}

using Ids = std::vector<uint64_t>;

Ids IdsOf(const std::vector<core::Effects>& released) {
  Ids ids;
  for (const core::Effects& each : released)
    ids.push_back(std::get<core::Send>(each.at(0)).request_id);
  return ids;
}

TEST(HeldEffects, AReplyThatDependsOnNoCommitOvertakesThoseOfOtherLinks) {
  HeldEffects held(/*is_fenced=*/false, /*saved=*/4);
  EXPECT_TRUE(Holds(held, 1, 1, 5));
  held.StartCommit();
  EXPECT_TRUE(Holds(held, 2, 2, 6));
  EXPECT_FALSE(Holds(held, 3, 3, 0));
  EXPECT_FALSE(Holds(held, 3, 4, 4));
  EXPECT_TRUE(Holds(held, 1, 5, 0));
  EXPECT_EQ(IdsOf(held.FinishCommit()), (Ids{1, 5}));
  held.StartCommit();
  EXPECT_EQ(IdsOf(held.FinishCommit()), (Ids{2}));
  EXPECT_TRUE(held.empty());
}

TEST(HeldEffects, OnlyWhatBeganAfterAReadConfirmsIt) {
  HeldEffects held(/*is_fenced=*/true);
  held.StartCommit();
  held.StartCheck();
  EXPECT_TRUE(Holds(held, 1, 1, 0));
  EXPECT_EQ(IdsOf(held.FinishCheck()), Ids());
  EXPECT_EQ(IdsOf(held.FinishCommit()), Ids());
  EXPECT_TRUE(held.needs_check());
  held.StartCheck();
  EXPECT_EQ(IdsOf(held.FinishCheck()), (Ids{1}));
  EXPECT_FALSE(held.needs_check());
}

TEST(HeldEffects, AWriteIsConfirmedByItsOwnCommit) {
  HeldEffects held(/*is_fenced=*/true);
  EXPECT_TRUE(Holds(held, 1, 1, 1));
  EXPECT_FALSE(held.needs_check());
  held.StartCommit();
  EXPECT_EQ(IdsOf(held.FinishCommit()), (Ids{1}));
}

TEST(HeldEffects, ALinkWithManyHeldRepliesIsBackedUpUntilTheyGo) {
  HeldEffects held;
  uint64_t id = 0;
  while (!held.IsBackedUp(1) && id < 100'000) Holds(held, 1, ++id, 1);
  EXPECT_LT(id, 100'000);
  EXPECT_FALSE(held.IsBackedUp(2));
  held.StartCommit();
  EXPECT_EQ(held.FinishCommit().size(), id);
  EXPECT_FALSE(held.IsBackedUp(1));
}

TEST(HeldEffects, InAnyOrderOfEventsRepliesAreSafeInOrderAndNeverStuck) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    HeldEffects held(/*is_fenced=*/true);
    // Each reply's id is the step at which it was made. These are the steps at which things began.
    uint64_t commit_began = 0;
    uint64_t check_began = 0;
    uint64_t confirmed = 0;
    uint64_t saved = 0;
    bool has_changes = false;
    std::map<uint64_t, uint64_t> needed;
    std::map<core::LinkId, uint64_t> last_sent;
    const auto perform = [&](const std::vector<core::Effects>& released) {
      for (const core::Effects& effects : released) {
        const auto& send = std::get<core::Send>(effects.at(0));
        EXPECT_LE(needed.extract(send.request_id).mapped(), saved);
        EXPECT_LT(send.request_id, confirmed);
        EXPECT_LT(std::exchange(last_sent[send.link], send.request_id), send.request_id);
      }
    };
    for (uint64_t step = 1; step < 600; ++step) {
      const uint64_t choice = random() % 4;
      if (choice < 2 && step < 500) {
        const uint64_t taken = saved + (commit_began != 0 ? 1 : 0);
        needed[step] = std::array<uint64_t, 3>{0, taken, taken + 1}.at(random() % 3);
        has_changes |= needed[step] > taken;
        Holds(held, 1 + random() % 3, step, needed[step]);
      } else if (choice == 2 && commit_began != 0) {
        ++saved;
        confirmed = std::max(confirmed, std::exchange(commit_began, 0));
        perform(held.FinishCommit());
      } else if (choice == 2 && std::exchange(has_changes, false)) {
        commit_began = step;
        held.StartCommit();
      } else if (check_began != 0) {
        confirmed = std::max(confirmed, std::exchange(check_began, 0));
        perform(held.FinishCheck());
      } else if (held.needs_check()) {
        check_began = step;
        held.StartCheck();
      }
    }
    EXPECT_TRUE(needed.empty());
  }
}

}  // namespace
}  // namespace muster::runtime
