#include "check/plan/test_results.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "check/plan/classification.h"
#include "check/plan/round_planner.h"
#include "check/plan/summarise_measurements.h"

namespace muster::check {
namespace {

using Speed = std::function<double(const std::vector<int>& nodes, int round)>;

struct Check {
  int nodes = 8;
  bool all_pairs = true;
  const char* backend = "tcp";
  uint64_t seed = 0;
};

struct Found : Classification {
  std::string warnings;
};

// Simulates a check in which `speed` gives each test's bus bandwidth, and returns what it found.
// The nodes are tested alone in round 0, and first in pairs in round 1.
Found Measure(const Speed& speed, const Check& check = {}) {
  Report report;
  report.set_backend(check.backend);
  TestHistory history = {.nodes = {}, .seed = check.seed, .all_pairs = check.all_pairs};
  for (int node = 0; node < check.nodes; ++node) {
    report.add_nodes()->set_workers(1);
    report.mutable_nodes(node)->set_host(absl::StrCat("node", node));
    history.nodes.insert(node);
  }
  const Options options;
  TestResults results(report, history, options);
  for (int number = 0; number < 200; ++number) {
    const Round round = PlanNextRound(results.history());
    if (round.tests.empty()) {
      AddMeasurements(results, options, report);
      return {Classification(results.history()), absl::StrJoin(report.warnings(), "\n")};
    }
    std::vector<TestRecord> records;
    for (const Round::Test& test : round.tests)
      records.emplace_back().all_reduce.set_busbw(speed(test.nodes, number));
    results.AddRound(round, records);
  }
  throw std::logic_error("the check never ends");
}

TEST(TestResults, ASlowdownOfEverythingMidwayBlamesOnlyTheLinkThatIsSlowerStill) {
  const Found classification = Measure([](const std::vector<int>& nodes, int round) {
    return (round < 4 ? 10 : 2) * (nodes == std::vector{0, 3} ? 0.1 : 1);
  });
  EXPECT_EQ(classification.bad_links, (std::map<NodePair, bool>{{{0, 3}, true}}));
  EXPECT_EQ(classification.healthy.size(), 8);
  EXPECT_TRUE(classification.undecided_links.empty());
}

TEST(TestResults, NodesThatMissedTheOnlyFastRoundAreNotBlamedForIt) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const Found classification = Measure(
        [](const std::vector<int>& nodes, int round) {
          return nodes == std::vector{0, 3} ? 0.01 : round == 1 && nodes[0] != 0 ? 10 : 2;
        },
        {.seed = seed});
    ASSERT_EQ(classification.healthy.size(), 8) << "seed " << seed;
    ASSERT_EQ(classification.bad_links, (std::map<NodePair, bool>{{{0, 3}, true}}));
    ASSERT_TRUE(classification.undecided_links.empty());
  }
}

// Returns the speeds of a cluster in which everything slows to a fifth from round `from` on.
// `slow` is a node, or the two ends of a link, that is far slower throughout. It may be empty.
Speed SlowingDown(int from, const std::vector<int>& slow) {
  return [=](const std::vector<int>& nodes, int round) {
    const bool is_slow = !slow.empty() && nodes.size() == 2 && std::ranges::includes(nodes, slow);
    return is_slow ? 0.01 : round < from ? 10 : 2;
  };
}

TEST(TestResults, ASlowdownOfEverythingFromAnyRoundOnChangesNoVerdict) {
  using Nodes = std::map<int, bool>;
  using Links = std::map<NodePair, bool>;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    std::mt19937_64 random(seed);
    const auto below = [&random](int limit) {
      return static_cast<int>(random() % static_cast<uint64_t>(limit));
    };
    const Check check = {3 + below(8), below(2) == 0, below(2) == 0 ? "tcp" : "nccl", seed};
    const int from = 2 + below(8);
    const int a = below(check.nodes - 1);
    const int b = a + 1 + below(check.nodes - 1 - a);
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    for (const std::vector<int>& slow : {std::vector<int>{}, {a}, {a, b}}) {
      // Only a check of all pairs is sure to try the link.
      if (slow.size() == 2 && !check.all_pairs) continue;
      const Found found = Measure(SlowingDown(from, slow), check);
      ASSERT_EQ(found.failed_in_pairs, (slow.size() == 1 ? Nodes{{a, true}} : Nodes()));
      ASSERT_EQ(found.bad_links, (slow.size() == 2 ? Links{{{a, b}, true}} : Links()));
      ASSERT_TRUE(found.undecided.empty() && found.undecided_links.empty());
    }
  }
}

TEST(TestResults, AControlThatIsALittleSlowerDoesNotExcuseANodeThatIsFarSlower) {
  const Found found = Measure(
      [](const std::vector<int>& nodes, int round) {
        return nodes[0] == 0 ? 0.024 : round <= 3 ? 0.19 : 0.1;
      },
      {.nodes = 4});
  EXPECT_EQ(found.failed_in_pairs, (std::map<int, bool>{{0, true}}));
  EXPECT_EQ(found.warnings, "");
}

TEST(TestResults, ANodeThatPassesOnlyBecauseEverythingSlowedDownIsNamedInAWarning) {
  const Found found = Measure(
      [](const std::vector<int>& nodes, int round) { return nodes[0] == 0 || round > 3 ? 1 : 10; },
      {.nodes = 3});
  EXPECT_EQ(found.healthy.size(), 3);
  EXPECT_THAT(found.warnings, testing::HasSubstr("node[0-2]: some tests passed only because"));
}

TEST(TestResults, SlowNodesAreFoundWhateverThePairingWhileTheyAreUnderHalf) {
  for (const auto& [count, slow] :
       {NodePair(6, 2), NodePair(8, 3), NodePair(16, 5), NodePair(64, 20)}) {
    const Speed speed = [slow](const std::vector<int>& nodes, int /*round*/) {
      return nodes.size() > 1 && nodes[0] < slow ? 17 : 45;
    };
    for (uint64_t seed = 0; seed < 20; ++seed) {
      ASSERT_EQ(Measure(speed, {count, false, "nccl", seed}).failed_in_pairs.size(), slow)
          << count << ", seed " << seed;
    }
  }
}

// Returns the outcome of one test on `nodes` nodes with eight workers each.
Outcome OutcomeOf(int nodes, const Options& options, double rating, double bytes, double busbw) {
  Report report;
  report.set_backend("nccl");
  Round round = {nodes == 2 ? Round::Kind::kPairs : Round::Kind::kWholeGroup, {{}}};
  for (int node = 0; node < nodes; ++node) {
    report.add_nodes()->set_workers(8);
    round.tests[0].nodes.push_back(node);
  }
  TestRecord record;
  record.rated_busbw = rating;
  record.all_reduce.set_bytes(bytes);
  record.all_reduce.set_busbw(busbw);
  record.all_reduce.set_seconds(2 * bytes / busbw / 1e9);
  TestResults results(report, {}, options);
  results.AddRound(round, {record});
  return results.history().rounds[0].tests[0].outcome;
}

TEST(TestResults, SlowIsUnderAQuarterOfTheRating) {
  EXPECT_EQ(OutcomeOf(2, {}, 400, 512e6, 101), Outcome::kPass);
  EXPECT_EQ(OutcomeOf(2, {}, 400, 512e6, 99), Outcome::kSlow);
}

TEST(TestResults, ASmallSizeIsNotComparedWithTheRatingUnlessItTakesFarTooLong) {
  EXPECT_EQ(OutcomeOf(2, {}, 400, 16e6, 50), Outcome::kPass);
  EXPECT_EQ(OutcomeOf(2, {}, 400, 16e6, 0.05), Outcome::kSlow);
}

TEST(TestResults, AFloorThatSuitsPairsDoesNotMakeALargeGroupSlow) {
  Options options;
  options.busbw_min = 300;
  EXPECT_EQ(OutcomeOf(2, options, 0, 512e6, 200), Outcome::kSlow);
  EXPECT_EQ(OutcomeOf(4, options, 0, 512e6, 200), Outcome::kSlow);
  EXPECT_EQ(OutcomeOf(128, options, 0, 512e6, 200), Outcome::kPass);
  EXPECT_EQ(OutcomeOf(128, options, 0, 8e9, 200), Outcome::kSlow);
}

}  // namespace
}  // namespace muster::check
