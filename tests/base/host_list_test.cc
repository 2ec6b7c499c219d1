#include "base/host_list.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <random>
#include <set>

namespace muster {
namespace {

using ::testing::ElementsAre;

TEST(HostList, ExpandsSlurmsNotation) {
  EXPECT_THAT(
      ExpandHosts("gpu-[09-10,07],login\nr[1-2]n[0-1].x").value(),
      ElementsAre("gpu-09", "gpu-10", "gpu-07", "login", "r1n0.x", "r1n1.x", "r2n0.x", "r2n1.x"));
  for (const char* text :
       {"a[1", "a]", "a[]", "a[2-1]", "a[x]", "a[0-99999999]", "a[0-9999][0-9999]"}) {
    EXPECT_FALSE(ExpandHosts(text).ok()) << text;
  }
}

TEST(HostList, FoldingLosesNoName) {
  EXPECT_EQ(FoldHosts({"n10", "n2", "n9", "n2", "login", "n1"}), "login,n[1-2,9-10]");
  std::mt19937 random(1);
  for (int i = 0; i < 1000; ++i) {
    std::set<std::string> hosts;
    for (auto count = random() % 12; count > 0; --count) {
      hosts.insert(std::array{"a", "a0", "b-", "10.0.0."}[random() % 4] +
                   std::to_string(random() % 13));
    }
    const std::vector<std::string> expanded =
        ExpandHosts(FoldHosts({hosts.begin(), hosts.end()})).value();
    ASSERT_THAT(expanded, ::testing::UnorderedElementsAreArray(hosts));
  }
}

}  // namespace
}  // namespace muster
