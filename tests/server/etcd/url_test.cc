// Tests the parsing of etcd:// URLs, and of etcdctl's variables.
#include "server/etcd/url.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace muster::etcd {
namespace {

TEST(EtcdUrl, NamesMembersAndAPrefix) {
  const Url url = Url::Parse(" etcd://a, b:7,[::1]/team/muster/?lease=10\r\n", {}).value();
  EXPECT_EQ(url.ToString(), "etcd://a:2379,b:7,[::1]:2379/team/muster");
  EXPECT_EQ(url.lease, absl::Seconds(10));
  EXPECT_FALSE(url.tls);
  EXPECT_FALSE(url.compact);
}

TEST(EtcdUrl, SettingsOverruleVariables) {
  const Variables variables({{"ETCDCTL_CACERT", "ca"}, {"ETCDCTL_USER", "me:a:b"}});
  const Url from_variables = Url::Parse("etcd://a/m", variables).value();
  EXPECT_TRUE(from_variables.tls);
  EXPECT_EQ(from_variables.password, "a:b");
  EXPECT_FALSE(Url::Parse("etcd://a/m?protocol=http", variables).value().tls);
  const Url url = Url::Parse("etcd://a/m?ca_cert=/x,ssl_cert=/y&user=you", variables).value();
  EXPECT_EQ(std::tie(url.ca, url.certificate, url.key, url.user),
            std::tuple("/x", "/y", "/y", "you"));
}

TEST(EtcdUrl, EachMistakeIsNamed) {
  for (const auto& [text, cause] :
       std::map<std::string, std::string>{{"etcd:/a/m", "starts with etcd://"},
                                          {"https://a/m", "protocol=https"},
                                          {"etcd://http://a:2379/m", "without http://"},
                                          {"etcd:///m", "no member"},
                                          {"etcd://a", "needs a prefix"},
                                          {"etcd://a//", "needs a prefix"},
                                          {"etcd://a,/m", "has no host"},
                                          {"etcd://a/m,b/m", "a comma"},
                                          {"etcd://a/m&lease=3", "after a `?`"},
                                          {"etcd://a/m?lease=1", "from 2 to 60"},
                                          {"etcd://a/m?lease=2.5", "whole number"},
                                          {"etcd://a/m?leese=3", "no setting `leese`"},
                                          {"etcd://a/m?ca_cert=", "has no value"},
                                          {"etcd://a/m?compact=maybe", "true or false"},
                                          {"etcd://a/m?protocol=tls", "http or https"},
                                          {"etcd://a/m?user=me", "needs a password"}}) {
    EXPECT_TRUE(Url::IsUrl(text)) << text;
    EXPECT_THAT(std::string(Url::Parse(text, {}).status().message()), ::testing::HasSubstr(cause));
  }
  EXPECT_FALSE(Url::IsUrl("etcd/state"));
}

}  // namespace
}  // namespace muster::etcd
