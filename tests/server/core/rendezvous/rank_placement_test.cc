#include "server/core/rendezvous/rank_placement.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "base/rank_set.h"

namespace muster::core {
namespace {

std::vector<Candidate> RandomApplicants(std::mt19937& random) {
  std::vector<Candidate> candidates(1 + random() % 12);
  for (uint32_t pid = 0; Candidate & candidate : candidates) {
    candidate.host = "node" + std::to_string(random() % 12);
    candidate.pid = ++pid;
    candidate.rank_count = static_cast<uint32_t>(1 + random() % 3);
  }
  return candidates;
}

std::map<uint32_t, uint32_t> RanksByPid(const std::vector<Candidate>& candidates, bool nodes) {
  const std::vector<Placement> placements = AssignRanks(candidates, nodes).value();
  std::map<uint32_t, uint32_t> ranks;
  for (size_t i = 0; i < placements.size(); ++i) ranks[candidates[i].pid] = placements[i].rank;
  return ranks;
}

TEST(Placement, FillsTheWorldHostByHostWhateverTheOrderOfArrival) {
  std::mt19937 random(1);
  for (int i = 0; i < 500; ++i) {
    std::vector<Candidate> candidates = RandomApplicants(random);
    const std::vector<Placement> placements = AssignRanks(candidates, false).value();
    RankSet all;
    uint32_t total = 0;
    std::map<int, RankSet> by_host;
    for (size_t j = 0; j < placements.size(); ++j) {
      const RankSet ranks = RankSet::Span(placements[j].rank, candidates[j].rank_count);
      all.Add(ranks);
      total += ranks.size();
      by_host[std::stoi(candidates[j].host.substr(4))].Add(ranks);
    }
    ASSERT_EQ(all, RankSet::Span(0, total));
    for (uint32_t next = 0; const auto& [host, ranks] : by_host) {
      ASSERT_EQ(ranks, RankSet::Span(next, ranks.size()));
      next += ranks.size();
    }
    for (size_t j = 0; j < placements.size(); ++j) {
      const RankSet& node = by_host[std::stoi(candidates[j].host.substr(4))];
      ASSERT_EQ(placements[j].local_rank, placements[j].rank - node.first());
      ASSERT_EQ(placements[j].local_world_size, node.size());
    }
    const auto before = RanksByPid(candidates, false);
    std::shuffle(candidates.begin(), candidates.end(), random);
    ASSERT_EQ(RanksByPid(candidates, false), before);
  }
}

TEST(Placement, MembersOfTheLastAttemptKeepTheirOrderAndComeFirst) {
  const auto ranks =
      RanksByPid({{"a", 1, 2, {}, {}}, {"m", 2, 1, {}, 5}, {"z", 3, 4, {}, 0}}, true);
  EXPECT_EQ(ranks, (std::map<uint32_t, uint32_t>{{3, 0}, {2, 4}, {1, 5}}));
}

TEST(Placement, GivesRequestedRanksOrSaysThatItCannot) {
  EXPECT_EQ(RanksByPid({{"a", 1, 2, {}, {}}, {"z", 2, 3, 0, {}}}, true),
            (std::map<uint32_t, uint32_t>{{2, 0}, {1, 3}}));
  EXPECT_FALSE(AssignRanks({{"a", 1, 2, {}, {}}, {"b", 2, 1, 1, {}}}, false));
}

TEST(Placement, NodeRanksGiveTheOrderInAWorldThatCameOutSmaller) {
  EXPECT_EQ(RanksByPid({{"a", 1, 1, 5, {}}, {"z", 2, 2, 3, {}}}, true),
            (std::map<uint32_t, uint32_t>{{2, 0}, {1, 2}}));
}

}  // namespace
}  // namespace muster::core
