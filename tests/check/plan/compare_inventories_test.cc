#include "check/plan/compare_inventories.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace muster::check {
namespace {

TEST(CompareInventories, OnlyTheNodeWhoseClockIsOffIsNamed) {
  std::vector<Inventory> inventories;
  for (const double clock : {1000.0, 1000.4, 940.0, 999.9}) {
    Inventory& inventory = inventories.emplace_back();
    inventory.set_clock(clock);
    inventory.mutable_node()->set_host("node" + std::to_string(inventories.size()));
  }
  Report report;
  EXPECT_EQ(CompareInventories(inventories, {0, 1, 2, 3}, {}, report).size(), 4);
  EXPECT_THAT(report.warnings(), testing::ElementsAre(testing::StartsWith("node3: clock: -60s")));
}

// Returns the nodes that get blamed. `nvlinks` gives, for each node, how many NVLinks are up on
// each of its GPUs, which have bridges and no NVSwitch.
std::vector<int> BlamedFor(const std::vector<std::vector<uint32_t>>& nvlinks) {
  std::vector<Inventory> inventories;
  std::set<int> present;
  for (const std::vector<uint32_t>& counts : nvlinks) {
    present.insert(static_cast<int>(inventories.size()));
    Node& node = *inventories.emplace_back().mutable_node();
    node.set_host("node" + std::to_string(inventories.size()));
    for (const uint32_t count : counts) node.add_gpus()->set_nvlinks(count);
  }
  Report report;
  CompareInventories(inventories, present, {}, report);
  std::vector<int> blamed;
  std::copy_if(present.begin(), present.end(), std::back_inserter(blamed),
               [&report](int node) { return report.nodes(node).blamed(); });
  return blamed;
}

TEST(CompareInventories, OfTwoNodesTheOneWithLessIsBad) {
  EXPECT_THAT(BlamedFor({{0}, {0, 0}}), testing::ElementsAre(0));
  EXPECT_THAT(BlamedFor({{12, 12}, {12, 8}}), testing::ElementsAre(1));
}

TEST(CompareInventories, OneNodeWithMoreDoesNotMakeTheOthersBad) {
  EXPECT_THAT(BlamedFor({{0}, {0}, {0, 0}}), testing::IsEmpty());
}

TEST(CompareInventories, ACardWithoutABridgeIsNoFault) {
  EXPECT_THAT(BlamedFor({{12, 12, 0}}), testing::IsEmpty());
  EXPECT_THAT(BlamedFor({{12, 12, 0}, {0, 12, 12}}), testing::IsEmpty());
}

}  // namespace
}  // namespace muster::check
