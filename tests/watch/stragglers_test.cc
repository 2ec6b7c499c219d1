#include "watch/stragglers.h"

#include <gtest/gtest.h>

#include <functional>
#include <random>

namespace muster::watch {
namespace {

// Polls each rank 80 times. `chance` gives the probability that a rank is waiting at a poll.
std::vector<v1::Straggler> Measure(uint32_t ranks, std::minstd_rand& random,
                                   const std::function<double(uint32_t rank, int poll)>& chance) {
  std::vector<std::optional<WaitingShares>> shares;
  for (uint32_t rank = 0; rank < ranks; ++rank) {
    WaitingMeter meter;
    for (int poll = 0; poll < 80; ++poll)
      meter.AddPoll(std::bernoulli_distribution(chance(rank, poll))(random), /*has_moved=*/true);
    shares.push_back(meter.shares());
  }
  return FindStragglers(shares);
}

TEST(StragglersTest, ARankThatHardlyEverWaitsIsNamed) {
  std::minstd_rand random(1);
  for (const uint32_t ranks : {2U, 4U, 1000U}) {
    const auto found =
        Measure(ranks, random, [](uint32_t rank, int) { return rank == 1 ? 0.04 : 0.7; });
    ASSERT_EQ(found.size(), 1) << ranks;
    EXPECT_EQ(found[0].rank(), 1);
  }
}

TEST(StragglersTest, ChanceAloneNamesNobody) {
  std::minstd_rand random(2);
  for (int round = 0; round < 2000; ++round)
    ASSERT_TRUE(Measure(4, random, [](uint32_t, int) { return 0.5; }).empty()) << round;
  EXPECT_TRUE(Measure(20'000, random, [](uint32_t, int) { return 0.5; }).empty());
}

TEST(StragglersTest, OnePauseNamesNobody) {
  std::minstd_rand random(3);
  const auto chance = [](uint32_t rank, int poll) { return poll >= 40 ? 0.1 : rank == 0 ? 0 : 1; };
  EXPECT_TRUE(Measure(4, random, chance).empty());
}

}  // namespace
}  // namespace muster::watch
