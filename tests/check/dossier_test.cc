#include "check/dossier.h"

#include <gtest/gtest.h>

#include <functional>

namespace muster::check {
namespace {

// Checks all the links among eight nodes, whose speed is what `speed` says in each round.
Standing Measure(const std::function<double(const std::vector<int>& nodes, int round)>& speed) {
  Report report;
  report.set_backend("tcp");
  Evidence evidence = {.nodes = {}, .all_pairs = true};
  for (int node = 0; node < 8; ++node) {
    report.add_nodes()->set_workers(1);
    evidence.nodes.insert(node);
  }
  Dossier dossier(report, evidence, std::nullopt);
  for (int number = 0; number < 100; ++number) {
    const Round round = PlanNextRound(dossier.evidence());
    if (round.tests.empty()) return Standing(dossier.evidence());
    std::vector<TestRecord> records;
    for (const Round::Test& test : round.tests)
      records.emplace_back().busbw = speed(test.nodes, number);
    dossier.AddRound(round, records);
  }
  throw std::logic_error("the check never ends");
}

TEST(Dossier, ASlowdownOfEverythingMidwayConvictsOnlyTheLinkThatIsSlowerStill) {
  const Standing standing = Measure([](const std::vector<int>& nodes, int round) {
    return (round < 4 ? 10 : 2) * (nodes == std::vector{0, 3} ? 0.1 : 1);
  });
  EXPECT_EQ(standing.bad_links, (std::map<Pair, bool>{{{0, 3}, true}}));
  EXPECT_EQ(standing.cleared.size(), 8);
  EXPECT_TRUE(standing.doubtful_links.empty());
}

}  // namespace
}  // namespace muster::check
