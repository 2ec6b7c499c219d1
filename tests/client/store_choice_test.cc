// Tests which of several addresses a client connects to, given their answers so far.
#include "client/store_choice.h"

#include <gtest/gtest.h>

namespace muster {
namespace {

// Each letter is one target: Active, Standby, a Plain store or a proxy, Gone, Quiet, or ? for no
// answer yet. Returns the chosen target's position, "wait" or "none".
std::string ChoiceAmong(const std::string& letters, bool is_replicated = false, size_t turn = 0) {
  using Kind = Identity::Kind;
  std::vector<StoreTarget> targets;
  for (const char letter : letters) {
    StoreTarget& target = targets.emplace_back();
    if (letter == '?') continue;
    const std::map<char, Kind> kinds = {{'G', Kind::kGone}, {'Q', Kind::kSilent}};
    Identity identity = {kinds.contains(letter) ? kinds.at(letter) : Kind::kStore, ""};
    if (letter == 'A') identity.role.kind = ReplicaRole::Kind::kActive;
    if (letter == 'S') identity.role.kind = ReplicaRole::Kind::kStandby;
    target.identity = identity;
  }
  const StoreChoice choice = ChooseStore(targets, is_replicated, turn);
  if (!choice.is_final) return "wait";
  return choice.target == nullptr ? "none" : std::to_string(choice.target - targets.data());
}

TEST(StoreChoice, AnActiveStoreIsChosenWithoutWaitingForTheOthers) {
  EXPECT_EQ(ChoiceAmong("?QA"), "2");
}

TEST(StoreChoice, NeitherAStandbyNorAStoreThatMayBePausedIsChosen) {
  EXPECT_EQ(ChoiceAmong("QS"), "wait");
  EXPECT_EQ(ChoiceAmong("QG", /*is_replicated=*/true), "wait");
  EXPECT_EQ(ChoiceAmong("GS"), "none");
  EXPECT_EQ(ChoiceAmong("PS"), "none");
}

TEST(StoreChoice, AddressesWithoutRolesKeepTheirOrderAndThenTakeTurns) {
  EXPECT_EQ(ChoiceAmong("?P"), "wait");
  EXPECT_EQ(ChoiceAmong("GP?"), "1");
  EXPECT_EQ(ChoiceAmong("QP"), "0");
  EXPECT_EQ(ChoiceAmong("PGP", /*is_replicated=*/false, /*turn=*/1), "2");
  EXPECT_EQ(ChoiceAmong("GG"), "none");
}

}  // namespace
}  // namespace muster
