#include "base/host_ranges.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "absl/strings/str_cat.h"

namespace muster {
namespace {

using testing::ElementsAre;

TEST(HostRanges, FoldsAnyNumberInAName) {
  EXPECT_THAT(FoldHostsInOrder({"n9.c1", "n10.c1", "n11.c1", "login", "10.0.0.8", "10.0.0.9",
                                "r099n1", "r100n1", "b2", "b1"}),
              ElementsAre("n[9-11].c1", "login", "10.0.0.[8-9]", "r[099-100]n1", "b2", "b1"));
}

TEST(HostRanges, KeepsOrderRepeatsAndPadding) {
  const std::vector<std::string> pieces = {"n",  "0", "1", "2",          "9",
                                           "10", ".", "-", "4294967295", ":"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const std::string& before = pieces[random() % pieces.size()];
    const std::string after = random() % 2 == 0 ? "" : pieces[random() % pieces.size()];
    std::vector<std::string> hosts(random() % 8);
    for (std::string& host : hosts) host = absl::StrCat(before, pieces[random() % 6], after);
    ASSERT_EQ(UnfoldHosts(FoldHostsInOrder(hosts), 100), hosts);
  }
}

TEST(HostRanges, LeavesOtherEntriesAndHugeRangesAsTheyAre) {
  const std::vector<std::string> entries = {"[::1]", "n[3-1]", "n[1-", "n[-2]", "n[0-4000000000]"};
  EXPECT_EQ(UnfoldHosts(entries, 100), entries);
}

}  // namespace
}  // namespace muster
