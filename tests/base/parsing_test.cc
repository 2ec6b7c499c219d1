// What people type, and what they are shown.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "base/address.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/text.h"
#include "base/time.h"

namespace muster {
namespace {

using ::testing::ElementsAre;
template <typename T>
using Cases = std::vector<std::pair<std::string, T>>;

TEST(Endpoint, ReadsWhatPeopleType) {
  const Cases<std::string> cases = {
      {"node-1", "node-1:29400"},       {" 10.0.0.5:80\n", "10.0.0.5:80"},
      {":80", "127.0.0.1:80"},          {"80", "127.0.0.1:80"},
      {"::1", "[::1]:29400"},           {"[fd00::5]", "[fd00::5]:29400"},
      {"[fd00::5]:80", "[fd00::5]:80"}, {"tcp://a_b.c.:80/", "a_b.c.:80"},
      {"MUSTER://host", "host:29400"}};
  for (const auto& [text, expected] : cases)
    EXPECT_EQ(Endpoint::Parse(text).value().ToString(), expected);
  for (const char* text : {"", "host:", "host:65536", "host:-1", "host:http", "a b", "10.0.5",
                           "10.0.0.256", "[::1", "ftp://host", "host/path", "a:1:2"}) {
    EXPECT_FALSE(Endpoint::Parse(text).ok()) << text;
  }
}

TEST(Subnet, HoldsExactlyItsAddresses) {
  const auto holds = [](const char* range, const char* ip) {
    return Subnet::Parse(range).value().Contains(Ip::Parse(ip).value());
  };
  EXPECT_TRUE(holds("100.64.0.0/10", "100.127.255.255"));
  EXPECT_FALSE(holds("100.64.0.0/10", "100.128.0.0"));
  EXPECT_TRUE(holds("10.0.0.0/8", "::ffff:10.1.2.3"));
  EXPECT_TRUE(holds("fc00::/7", "fd12::1"));
  EXPECT_FALSE(holds("0.0.0.0/0", "2001:db8::1"));
  EXPECT_FALSE(holds("10.0.0.1", "10.0.0.2"));
  for (const char* text : {"", "10.0.0.0/33", "10.0.0.0/", "10.0.0.0/-1", "host/8"}) {
    EXPECT_FALSE(Subnet::Parse(text).ok()) << text;
  }
}

TEST(Duration, ReadsWhatPeopleType) {
  const Cases<double> cases = {{"90", 90},       {"0", 0},      {".5", 0.5},        {"500ms", 0.5},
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
  const Cases<double> cases = {{"0s", 0},      {"350us", 350e-6}, {"12ms", 0.0123},
                               {"1s", 0.9999}, {"1.5s", 1.5},     {"60s", 59.98},
                               {"5m", 300},    {"3h20m", 12000},  {"2d", 172800}};
  for (const auto& [text, seconds] : cases)
    EXPECT_EQ(DescribeDuration(absl::Seconds(seconds)), text);
}

TEST(Bytes, AreBinary) {
  const Cases<uint64_t> cases = {
      {"8", 8}, {"8b", 8}, {"4k", 4096}, {"32M", 32 << 20}, {"1.5 GiB", 3 << 29}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(ParseBytes(text).value(), bytes);
  for (const char* text : {"", "M", "-1", "1X", "1MM", "99999999999T"})
    EXPECT_FALSE(ParseBytes(text).ok()) << text;
}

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

TEST(Text, FromUsersCannotDriveATerminalOrForgeALine) {
  EXPECT_EQ(Printable("a\nb\x1b[2J\xff caf\xc3\xa9 \xc2\x9b"),
            "a\\nb\\x1b[2J\\xff caf\xc3\xa9 \\xc2\\x9b");
  EXPECT_EQ(ShellWord("it's $(x)"), "'it'\\''s $(x)'");
  EXPECT_EQ(Failure("a\n  hint: b").Text(), "a\\n  hint: b");
  std::mt19937 random(1);
  for (int i = 0; i < 3000; ++i) {
    std::string bytes(random() % 8, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    const std::string text = Printable(bytes);
    ASSERT_TRUE(IsUtf8(text));
    ASSERT_EQ(Printable(text), text);
  }
}

}  // namespace
}  // namespace muster
