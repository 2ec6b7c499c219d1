#include "base/address.h"

#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

namespace muster {
namespace {

TEST(Endpoint, ReadsWhatPeopleType) {
  const std::vector<std::pair<std::string, std::string>> cases = {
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

TEST(Endpoint, TakesAListAsPeopleTypeIt) {
  EXPECT_EQ(JoinEndpoints(Endpoint::ParseList(" a, b:7 ,[::1],::2,a:29400\r\n").value()),
            "a:29400,b:7,[::1]:29400,[::2]:29400");
  EXPECT_EQ(JoinEndpoints(Endpoint::ParseList("7").value()), "127.0.0.1:7");
  for (const char* text : {"a,", ",a", "a,,b", "a:1,2", "a,:2", "a;b", "a b", "a, \r"}) {
    EXPECT_FALSE(Endpoint::ParseList(text).ok()) << text;
  }
  std::string many = "a";
  for (size_t i = 0; i < kListedStoresMax; ++i) many += ",a";
  EXPECT_FALSE(Endpoint::ParseList(many).ok());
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

}  // namespace
}  // namespace muster
