#include "base/byte_size.h"

#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

namespace muster {
namespace {

TEST(ByteSize, UnitsArePowersOf1024) {
  const std::vector<std::pair<std::string, uint64_t>> cases = {
      {"8", 8}, {"8b", 8}, {"4k", 4096}, {"32M", 32 << 20}, {"1.5 GiB", 3 << 29}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(ParseBytes(text).value(), bytes);
  for (const char* text : {"", "M", "-1", "1X", "1MM", "99999999999T"})
    EXPECT_FALSE(ParseBytes(text).ok()) << text;
}

}  // namespace
}  // namespace muster
