#include "check/plan/evaluate_deep_results.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "check/deep/deep_result.h"

namespace muster::check {
namespace {

struct FakeGpu {
  std::string model;
  double speed;
  std::vector<uint64_t> digests = {};
};

// Returns the verdict on each node, in a cluster with one of `gpus` in each node.
std::vector<Verdict> VerdictsOn(const std::vector<FakeGpu>& gpus) {
  Report report;
  std::map<int, DeepResults> results;
  for (const FakeGpu& gpu : gpus) {
    DeepResult& result = *results[report.nodes_size()].add_results() =
        MakeDeepResult("arithmetic", 0, absl::OkStatus());
    result.set_speed(gpu.speed);
    result.set_slow_share(0.8);
    result.mutable_digests()->Assign(gpu.digests.begin(), gpu.digests.end());
    Node& node = *report.add_nodes();
    node.set_verdict(HEALTHY);
    node.add_gpus()->set_name(gpu.model);
  }
  EvaluateDeepResults(results, report);
  std::vector<Verdict> verdicts;
  for (const Node& node : report.nodes()) verdicts.push_back(node.verdict());
  return verdicts;
}

TEST(EvaluateDeepResults, ModelsAreNotComparedWithEachOther) {
  EXPECT_THAT(VerdictsOn({{"new", 60, {1}}, {"new", 60, {1}}, {"old", 20, {2}}}),
              testing::Each(HEALTHY));
}

TEST(EvaluateDeepResults, SlowGpusAreFoundEvenIfTheyAreMost) {
  EXPECT_THAT(VerdictsOn({{"a", 30}, {"a", 30}, {"a", 30}, {"a", 60}}),
              testing::ElementsAre(SLOW, SLOW, SLOW, HEALTHY));
}

TEST(EvaluateDeepResults, AGpuThatMadeFewerRunsIsComparedOnThoseThatItMade) {
  EXPECT_THAT(VerdictsOn({{"a", 60, {1, 2, 3}}, {"a", 60, {1, 2, 3}}, {"a", 59, {1, 2}}}),
              testing::Each(HEALTHY));
  EXPECT_THAT(VerdictsOn({{"a", 60, {1, 2, 3}}, {"a", 60, {1, 2, 3}}, {"a", 59, {1, 9}}}),
              testing::ElementsAre(HEALTHY, HEALTHY, BAD_NODE));
}

TEST(EvaluateDeepResults, ADisagreementWithoutAMajorityBlamesNobodyEvenIfAThirdGpuPassed) {
  EXPECT_THAT(VerdictsOn({{"a", 60, {1, 2}}, {"a", 60, {1, 3}}, {"a", 60, {1}}}),
              testing::ElementsAre(CANNOT_TELL, CANNOT_TELL, HEALTHY));
}

}  // namespace
}  // namespace muster::check
