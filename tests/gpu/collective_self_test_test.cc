#include "gpu/collective_self_test.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace muster::gpu {
namespace {

TEST(SelfTest, AnErrorThatOnlyMentionsWrongDataIsNotWrongData) {
  EXPECT_FALSE(IsWrongData(Failure("all-reduce gave wrong data in 1 of 4 elements")));
  EXPECT_FALSE(IsWrongData(absl::OkStatus()));
}

}  // namespace
}  // namespace muster::gpu
