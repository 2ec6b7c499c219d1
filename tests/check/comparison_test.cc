#include "check/comparison.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace muster::check {
namespace {

TEST(Comparison, OnlyTheNodeWhoseClockIsOffIsNamed) {
  std::vector<Inventory> inventories;
  for (const double clock : {1000.0, 1000.4, 940.0, 999.9}) {
    Inventory& inventory = inventories.emplace_back();
    inventory.set_clock(clock);
    inventory.mutable_node()->set_host("node" + std::to_string(inventories.size()));
  }
  Report report;
  EXPECT_EQ(CompareInventories(inventories, {0, 1, 2, 3}, report).size(), 4);
  EXPECT_THAT(report.warnings(), testing::ElementsAre(testing::StartsWith("node3: clock: -60s")));
}

}  // namespace
}  // namespace muster::check
