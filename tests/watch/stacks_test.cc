#include "watch/stacks.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "watch/render_stacks.h"

namespace muster::watch {
namespace {

TEST(StacksTest, AThousandRanksFitOnOneScreenWithTheOddOneFirst) {
  Reports reports(1000);
  for (uint32_t rank = 0; rank < reports.size(); ++rank) {
    reports[rank].set_rank(rank);
    reports[rank].set_host("gpu-" + std::to_string(rank / 8));
    reports[rank].set_condition(RankReport::RUNNING);
    for (int depth = 0; depth < 60; ++depth) {
      v1::Frame& frame = *reports[rank].add_stack();
      frame.set_file(depth % 2 == 0 ? "/env/site-packages/torch/nn.py" : "model.py");
      frame.set_line(rank == 617 ? 999 : rank % 40);
    }
  }
  const std::string text = RenderStacks(GroupStacks(reports), /*in_full=*/false);
  EXPECT_THAT(text, testing::StartsWith("rank 617 (gpu-77)\n"));
  EXPECT_THAT(text, testing::HasSubstr("other stacks: ranks "));
  EXPECT_LE(std::ranges::count(text, '\n'), 50);
}

}  // namespace
}  // namespace muster::watch
