#include "base/rank_set.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

namespace muster {
namespace {

TEST(RankSet, AgreesWithAPlainSet) {
  std::mt19937 random(1);
  const auto pick = [&random](std::set<int>& plain) {
    RankSet set;
    for (auto spans = random() % 5; spans > 0; --spans) {
      const auto first = static_cast<uint32_t>(random() % 30);
      const auto count = static_cast<uint32_t>(random() % 6);
      set.Add(RankSet::Span(first, count));
      for (uint32_t rank = first; rank < first + count; ++rank)
        plain.insert(static_cast<int>(rank));
    }
    return set;
  };
  for (int i = 0; i < 3000; ++i) {
    std::set<int> x;
    std::set<int> y;
    const RankSet a = pick(x);
    const RankSet b = pick(y);
    SCOPED_TRACE(a.ToString() + " and " + b.ToString());
    std::vector<int> both;
    std::vector<int> rest;
    std::set_intersection(x.begin(), x.end(), y.begin(), y.end(), std::back_inserter(both));
    std::set_difference(x.begin(), x.end(), y.begin(), y.end(), std::back_inserter(rest));
    ASSERT_EQ(a.size(), x.size());
    ASSERT_EQ(a.Intersection(b).ToVector(), both);
    ASSERT_EQ(a.Intersects(b), !both.empty());
    ASSERT_EQ(a.Minus(b).ToVector(), rest);
    ASSERT_EQ(a.Minus(b).size(), rest.size());
    ASSERT_EQ(a.Contains(7), x.contains(7));
    ASSERT_EQ(RankSet::Parse(a.ToString()).value(), a);
  }
}

TEST(RankSet, MergesAdjacentRangesAndRefusesMalformedText) {
  EXPECT_EQ(RankSet::Parse("7, 2-3,0-1 ,3").value().Describe(), "ranks 0-3,7");
  EXPECT_EQ(RankSet::Of(4).Describe(), "rank 4");
  for (const char* text : {"3-1", "-1", "a", "1-", "0-99999999", "1 2"}) {
    EXPECT_FALSE(RankSet::Parse(text).ok()) << text;
  }
}

}  // namespace
}  // namespace muster
