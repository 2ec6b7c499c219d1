#include "check/plan/test_results.h"

#include <gtest/gtest.h>

#include <functional>

#include "check/plan/classification.h"
#include "check/plan/round_planner.h"

namespace muster::check {
namespace {

// Simulates a check of all pairs of eight nodes, in which `speed` gives each test's bus bandwidth.
// Returns the final classification.
Classification Measure(
    const std::function<double(const std::vector<int>& nodes, int round)>& speed) {
  Report report;
  report.set_backend("tcp");
  TestHistory history = {.nodes = {}, .all_pairs = true};
  for (int node = 0; node < 8; ++node) {
    report.add_nodes()->set_workers(1);
    history.nodes.insert(node);
  }
  const Options options;
  TestResults results(report, history, options);
  for (int number = 0; number < 100; ++number) {
    const Round round = PlanNextRound(results.history());
    if (round.tests.empty()) return Classification(results.history());
    std::vector<TestRecord> records;
    for (const Round::Test& test : round.tests)
      records.emplace_back().all_reduce.set_busbw(speed(test.nodes, number));
    results.AddRound(round, records);
  }
  throw std::logic_error("the check never ends");
}

TEST(TestResults, ASlowdownOfEverythingMidwayBlamesOnlyTheLinkThatIsSlowerStill) {
  const Classification classification = Measure([](const std::vector<int>& nodes, int round) {
    return (round < 4 ? 10 : 2) * (nodes == std::vector{0, 3} ? 0.1 : 1);
  });
  EXPECT_EQ(classification.bad_links, (std::map<NodePair, bool>{{{0, 3}, true}}));
  EXPECT_EQ(classification.healthy.size(), 8);
  EXPECT_TRUE(classification.undecided_links.empty());
}

TEST(TestResults, SlowNodesAreFoundWhateverThePairingWhileTheyAreUnderHalf) {
  for (const auto& [count, slow] :
       {NodePair(6, 2), NodePair(8, 3), NodePair(16, 5), NodePair(64, 20)}) {
    for (uint64_t seed = 0; seed < 20; ++seed) {
      Report report;
      report.set_backend("nccl");
      TestHistory history = {.nodes = {}, .seed = seed};
      for (int node = 0; node < count; ++node) {
        report.add_nodes()->set_workers(1);
        history.nodes.insert(node);
      }
      const Options options;
      TestResults results(report, history, options);
      for (Round round; !(round = PlanNextRound(results.history())).tests.empty();) {
        std::vector<TestRecord> records;
        for (const Round::Test& test : round.tests) {
          records.emplace_back().all_reduce.set_busbw(
              test.nodes.size() > 1 && test.nodes[0] < slow ? 17 : 45);
        }
        results.AddRound(round, records);
      }
      ASSERT_EQ(Classification(results.history()).failed_in_pairs.size(), slow)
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
