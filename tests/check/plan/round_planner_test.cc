#include "check/plan/round_planner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>

#include "check/plan/classification.h"

namespace muster::check {
namespace {

using Cluster = std::function<Outcome(const std::vector<int>& nodes)>;

TestHistory Start(int nodes, uint64_t seed, int rounds_max = 8) {
  TestHistory history = {.nodes = {}, .seed = seed, .rounds_max = rounds_max};
  for (int node = 0; node < nodes; ++node) history.nodes.insert(node);
  return history;
}

// Runs rounds until the planner has no more, and returns the history. Every node passes alone, and
// `cluster` gives the outcome of every other test.
TestHistory Simulate(TestHistory history, const Cluster& cluster) {
  for (Round round; !(round = PlanNextRound(history)).tests.empty();) {
    std::set<int> busy;
    for (Round::Test& test : round.tests) {
      for (const int node : test.nodes) EXPECT_TRUE(busy.insert(node).second);
      test.outcome = test.nodes.size() == 1 ? Outcome::kPass : cluster(test.nodes);
    }
    history.rounds.push_back(round);
    if (history.rounds.size() > 100) return ADD_FAILURE() << "it never ends", history;
  }
  return history;
}

Cluster BadNodes(const std::set<int>& bad, Outcome how = Outcome::kFail) {
  return [=](const std::vector<int>& nodes) {
    return std::any_of(nodes.begin(), nodes.end(), [&](int n) { return bad.contains(n); })
               ? how
               : Outcome::kPass;
  };
}

// Returns a cluster in which a test fails if the two nodes of `link` are neighbours in its ring.
Cluster BadLink(NodePair link) {
  return [=](const std::vector<int>& ring) {
    for (size_t i = 0; i < ring.size(); ++i) {
      if (NodePair(std::minmax(ring[i], ring[(i + 1) % ring.size()])) == link)
        return Outcome::kFail;
    }
    return Outcome::kPass;
  };
}

int PairRounds(const TestHistory& history) {
  return static_cast<int>(
      std::count_if(history.rounds.begin(), history.rounds.end(),
                    [](const Round& r) { return r.kind == Round::Kind::kPairs; }));
}

std::set<int> BlamedNodes(const TestHistory& history) {
  std::set<int> nodes;
  for (const auto& [node, slow] : Classification(history).failed_in_pairs) nodes.insert(node);
  return nodes;
}

TEST(RoundPlanner, NamesExactlyTheBadNodesOfEverySmallClusterWithTwoHealthyOnes) {
  for (int count = 2; count <= 9; ++count) {
    for (unsigned mask = 0; mask < 1U << count; ++mask) {
      std::set<int> bad;
      for (int node = 0; node < count; ++node) {
        if ((mask >> node & 1U) != 0) bad.insert(node);
      }
      for (const Outcome how : {Outcome::kFail, Outcome::kSlow}) {
        SCOPED_TRACE(testing::Message() << count << " nodes, mask " << mask);
        const TestHistory history = Simulate(Start(count, mask, 50), BadNodes(bad, how));
        const int size = static_cast<int>(bad.size());
        ASSERT_EQ(BlamedNodes(history), count - size >= 2 ? bad : std::set<int>());
        ASSERT_TRUE(Classification(history).bad_links.empty());
        if (4 * size <= count && how == Outcome::kFail) {
          ASSERT_LE(PairRounds(history), 3);
        }
      }
    }
  }
}

TEST(RoundPlanner, AQuarterBadNeedsThreePairRoundsAtAnySize) {
  std::mt19937_64 random(1);
  for (const int count : {16, 17, 31, 64, 65, 255, 1023, 1024}) {
    for (int run = 0; run < 10; ++run) {
      std::set<int> bad;
      while (static_cast<int>(bad.size()) < count / 4)
        bad.insert(static_cast<int>(random() % static_cast<uint64_t>(count)));
      const TestHistory history = Simulate(Start(count, random()), BadNodes(bad));
      ASSERT_EQ(BlamedNodes(history), bad) << count;
      ASSERT_LE(PairRounds(history), 3) << count;
    }
  }
}

TEST(RoundPlanner, WhenTheRoundsRunOutNoHealthyNodeIsBlamed) {
  std::set<int> bad;
  for (int node = 6; node < 64; ++node) bad.insert(node);
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const std::set<int> failed_in_pairs = BlamedNodes(Simulate(Start(64, seed), BadNodes(bad)));
    ASSERT_TRUE(
        std::includes(bad.begin(), bad.end(), failed_in_pairs.begin(), failed_in_pairs.end()));
  }
}

TEST(RoundPlanner, AHealthyClusterTakesThreeOrFourRounds) {
  EXPECT_EQ(Simulate(Start(8, 1), BadNodes({})).rounds.size(), 3);
  EXPECT_EQ(Simulate(Start(9, 1), BadNodes({})).rounds.size(), 4);
}

TEST(RoundPlanner, ABadLinkBlamesNoNodeAndIsFoundByAllPairsOrADialOrTheRing) {
  for (int count = 3; count <= 9; ++count) {
    for (int b = 1; b < count; ++b) {
      for (int a = 0; a < b; ++a) {
        TestHistory covering = Start(count, static_cast<uint64_t>(b));
        TestHistory dialled = covering;
        const TestHistory plain = covering;
        covering.all_pairs = true;
        dialled.failed_dials = {{a, b}};
        for (const TestHistory& start : {covering, dialled, plain}) {
          const Classification classification(Simulate(start, BadLink({a, b})));
          ASSERT_TRUE(classification.failed_in_pairs.empty());
          if (start.all_pairs) {
            ASSERT_EQ(classification.pairs.size(), count * (count - 1) / 2);
          }
          if (start.all_pairs || !start.failed_dials.empty() || b == a + 1) {
            ASSERT_EQ(classification.bad_links, (std::map<NodePair, bool>{{{a, b}, false}}))
                << count << ": " << a << "-" << b;
          }
        }
      }
    }
  }
}

TEST(RoundPlanner, TestsThatOnlySlowEachOtherBlameNobody) {
  std::mt19937_64 random(1);
  TestHistory history = Start(256, 1);
  for (Round round; !(round = PlanNextRound(history)).tests.empty();) {
    for (Round::Test& test : round.tests) {
      const bool crowded = round.kind != Round::Kind::kSingleNode && round.tests.size() > 3;
      test.outcome = crowded && random() % 3 == 0 ? Outcome::kSlow : Outcome::kPass;
    }
    history.rounds.push_back(round);
  }
  EXPECT_EQ(Classification(history).FinalGroup().size(), 256);
}

TEST(RoundPlanner, ANodeThatIsSlowOnlyAmongManyTestsIsNotBlamedForItsOneSlowLink) {
  for (const bool all_pairs : {false, true}) {
    for (uint64_t seed = 0; seed < 50; ++seed) {
      TestHistory history = Start(8, seed);
      history.all_pairs = all_pairs;
      for (Round round; !(round = PlanNextRound(history)).tests.empty();) {
        for (Round::Test& test : round.tests) {
          const bool slow =
              test.nodes == std::vector{0, 3} || (round.CountTests() > 2 && test.nodes[0] < 2);
          test.outcome = test.nodes.size() == 2 && slow ? Outcome::kSlow : Outcome::kPass;
        }
        history.rounds.push_back(round);
      }
      ASSERT_EQ(Classification(history).healthy.size(), 8) << all_pairs << ", seed " << seed;
    }
  }
}

TEST(RoundPlanner, OnlyRoundsThatRepeatSlownessAreThoroughAndNoiseThatTheyOutlastBlamesNobody) {
  for (const bool all_pairs : {false, true}) {
    TestHistory history = Start(8, 1);
    history.all_pairs = all_pairs;
    for (const Round& round : Simulate(history, BadNodes({})).rounds) EXPECT_FALSE(round.thorough);
    for (Round round; !(round = PlanNextRound(history)).tests.empty();) {
      for (Round::Test& test : round.tests) {
        const bool noisy = !round.thorough && test.nodes.size() == 2 && test.nodes[0] == 2;
        test.outcome = noisy ? Outcome::kSlow : Outcome::kPass;
      }
      history.rounds.push_back(round);
    }
    EXPECT_EQ(Classification(history).FinalGroup().size(), 8);
    EXPECT_TRUE(Classification(history).undecided_links.empty());
  }
}

TEST(RoundPlanner, OneFailureIsFlakyAndOneSlowRunIsNothing) {
  for (const int count : {2, 8}) {
    for (const Outcome how : {Outcome::kFail, Outcome::kSlow}) {
      bool first = true;
      const Classification classification(Simulate(Start(count, 1), [&](const auto&) {
        return std::exchange(first, false) ? how : Outcome::kPass;
      }));
      EXPECT_EQ(classification.healthy.size(), count);
      EXPECT_EQ(classification.flaky_links.size(), how == Outcome::kFail ? 1 : 0);
    }
  }
}

// The first `first_rack` nodes are in one NVLink clique, and the rest in another.
TestHistory TwoRacks(int nodes, int first_rack, uint64_t seed) {
  TestHistory history = Start(nodes, seed);
  for (int node = 0; node < nodes; ++node) history.cliques[node] = node < first_rack ? "a" : "b";
  return history;
}

// Returns a cluster in which pairs on the other path pass. `cluster` decides the pairs on `path`,
// and all larger groups.
Cluster OnlyOn(const TestHistory& history, Path path, const Cluster& cluster) {
  return [=](const std::vector<int>& nodes) {
    return nodes.size() == 2 && history.PathBetween(nodes[0], nodes[1]) != path ? Outcome::kPass
                                                                                : cluster(nodes);
  };
}

TEST(RoundPlanner, EveryNodeOfTwoRacksIsTestedOnBothPathsHoweverUnevenTheRacks) {
  for (const auto& [count, first_rack] :
       {NodePair(8, 4), NodePair(8, 6), NodePair(19, 18), NodePair(36, 18)}) {
    const Classification classification(Simulate(TwoRacks(count, first_rack, 1), BadNodes({})));
    EXPECT_EQ(classification.healthy.size(), count);
    EXPECT_EQ(classification.paths.at(Path::kNetwork).passed.size(), count);
    EXPECT_EQ(classification.paths.at(Path::kClique).passed.size(),
              count - first_rack == 1 ? first_rack : count);
  }
}

TEST(RoundPlanner, APassOnOnePathDoesNotExcuseANodeThatFailsOnTheOther) {
  for (const Path path : {Path::kClique, Path::kNetwork}) {
    for (const Outcome how : {Outcome::kFail, Outcome::kSlow}) {
      for (int bad = 0; bad < 9; ++bad) {
        const TestHistory start = TwoRacks(9, 6, static_cast<uint64_t>(bad));
        const TestHistory history = Simulate(start, OnlyOn(start, path, BadNodes({bad}, how)));
        ASSERT_EQ(BlamedNodes(history), std::set{bad});
        ASSERT_EQ(Classification(history).FinalGroup().size(), 8);
      }
    }
  }
}

TEST(RoundPlanner, RacksThatCannotReachEachOtherBlameNobody) {
  const TestHistory start = TwoRacks(8, 5, 1);
  const Classification classification(
      Simulate(start, OnlyOn(start, Path::kNetwork, BadNodes(start.nodes))));
  EXPECT_TRUE(classification.failed_in_pairs.empty());
  EXPECT_EQ(classification.paths.at(Path::kNetwork).undecided, start.nodes);
}

}  // namespace
}  // namespace muster::check
