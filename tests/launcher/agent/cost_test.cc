// What launchers send grows in proportion to their number. These tests count messages and bytes in
// the simulator, and time nothing.
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "tests/launcher/agent/simulator/cluster.h"

namespace muster::sim {
namespace {

struct Cost {
  double messages_each;
  double bytes_each;
  uint64_t calls_max;
};

// Starts a job, kills the launchers and keepers for which `dies` is true, and lets the rest
// restart.
Cost CostOfStartAndRestart(uint32_t nodes, const std::function<bool(uint32_t node_rank)>& dies) {
  Counts counts;
  Cluster cluster({.is_random = true, .checks_store_invariants = false}, counts);
  for (uint32_t i = 0; i < nodes; ++i)
    cluster.StartNode(cluster.HostNamed(absl::StrCat("n", i)),
                      {.nodes_min = 2, .nodes_max = nodes});
  const auto await_attempt = [&](size_t number) {
    const auto has_started = [&] { return cluster.rules().whole_attempts() == number; };
    EXPECT_TRUE(cluster.RunUntil(has_started, absl::Seconds(5)));
  };
  await_attempt(1);
  for (uint32_t i = 0; i < nodes; ++i) {
    if (dies(i)) cluster.nodes()[i].Kill(/*with_keeper=*/true);
  }
  await_attempt(2);
  return {static_cast<double>(cluster.world().messages()) / nodes,
          static_cast<double>(cluster.world().bytes()) / nodes, cluster.dials_max()};
}

void ExpectLinear(const Cost& small, const Cost& large) {
  EXPECT_LT(large.messages_each, 1.5 * small.messages_each);
  EXPECT_LT(large.bytes_each, 1.5 * small.bytes_each);
}

TEST(LauncherCost, NoNodeCallsAllTheOthersWhenNodeZeroDies) {
  const auto dies = [](uint32_t node_rank) { return node_rank == 0; };
  const Cost large = CostOfStartAndRestart(400, dies);
  ExpectLinear(CostOfStartAndRestart(40, dies), large);
  EXPECT_LT(large.calls_max, 10);
}

TEST(LauncherCost, IsLinearWhenEveryOtherNodeDies) {
  const auto dies = [](uint32_t node_rank) { return node_rank % 2 == 1; };
  ExpectLinear(CostOfStartAndRestart(40, dies), CostOfStartAndRestart(400, dies));
}

// Returns the bytes for each launcher while every other node rank is missing.
double BytesEachWhileWaiting(uint32_t nodes) {
  Counts counts;
  Cluster cluster({.is_random = true, .checks_store_invariants = false}, counts);
  for (uint32_t i = 0; i < nodes; i += 2) {
    cluster.StartNode(cluster.HostNamed(absl::StrCat("n", i)),
                      {.nodes_min = nodes, .nodes_max = nodes, .node_rank = i});
  }
  cluster.Run(absl::Seconds(3));
  return 2.0 * static_cast<double>(cluster.world().bytes()) / nodes;
}

TEST(LauncherCost, IsLinearWhileHalfTheNodesAreMissing) {
  EXPECT_LT(BytesEachWhileWaiting(2000), 1.5 * BytesEachWhileWaiting(200));
}

// Returns the bytes for each launcher of a restart without every other host.
double BytesEachToExclude(uint32_t nodes) {
  Counts counts;
  Cluster cluster({.is_random = true, .checks_store_invariants = false}, counts);
  v1::Request request;
  for (uint32_t i = 0; i < nodes; ++i) {
    const std::string host = absl::StrCat("n", i, ".rack", i, ".cluster");
    cluster.StartNode(cluster.HostNamed(host), {.nodes_min = 2, .nodes_max = nodes});
    if (i % 2 == 1) request.mutable_exclude()->add_hosts(host);
  }
  cluster.Run(absl::Seconds(1));
  const uint64_t before = cluster.world().bytes();
  cluster.Call(cluster.nodes().front().job(), request, [](const v1::Reply& /*reply*/) {});
  EXPECT_TRUE(
      cluster.RunUntil([&] { return cluster.rules().whole_attempts() == 2; }, absl::Seconds(5)));
  return static_cast<double>(cluster.world().bytes() - before) / nodes;
}

TEST(LauncherCost, IsLinearWhenManyHostsAreExcluded) {
  EXPECT_LT(BytesEachToExclude(400), 1.5 * BytesEachToExclude(40));
}

}  // namespace
}  // namespace muster::sim
