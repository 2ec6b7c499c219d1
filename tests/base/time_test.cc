#include "base/time.h"

#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

namespace muster {
namespace {

TEST(Duration, ReadsWhatPeopleType) {
  const std::vector<std::pair<std::string, double>> cases = {
      {"90", 90},       {"0", 0},      {".5", 0.5},        {"500ms", 0.5},
      {"90S", 90},      {"5min", 300}, {"2 minutes", 120}, {"1h30m", 5400},
      {"1h 30m", 5400}, {"1d", 86400}, {"01:30:00", 5400}, {"2:30", 150}};
  for (const auto& [text, seconds] : cases)
    EXPECT_EQ(ParseDuration(text).value(), absl::Seconds(seconds)) << text;
  for (const char* text :
       {"", "-1", "s", "5x", "1h30", "inf", "nan", "1e3", "1..2", "1:", "400d"}) {
    EXPECT_FALSE(ParseDuration(text).ok()) << text;
  }
}

TEST(Duration, IsRoundedForReading) {
  const std::vector<std::pair<std::string, double>> cases = {
      {"0s", 0},      {"350us", 350e-6}, {"12ms", 0.0123}, {"1s", 0.9999}, {"1.5s", 1.5},
      {"60s", 59.98}, {"5m", 300},       {"3h20m", 12000}, {"2d", 172800}};
  for (const auto& [text, seconds] : cases)
    EXPECT_EQ(DescribeDuration(absl::Seconds(seconds)), text);
}

}  // namespace
}  // namespace muster
