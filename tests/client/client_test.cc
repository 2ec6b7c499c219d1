// Tests the C++ client against a real store in the same process. It covers what is particular to
// C++; behaviour that all clients share is tested by the Python tests.
#include "muster/client.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <future>
#include <numeric>
#include <set>

#include "absl/time/clock.h"
#include "base/error.h"
#include "base/limits.h"
#include "server/server.h"

namespace muster {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class ClientTest : public ::testing::Test {
 protected:
  Client Connect(std::function<void(const std::string&)> on_progress = nullptr) {
    return Client::Create({std::to_string(server_->port()), "test", absl::Minutes(1),
                           std::move(on_progress), token_.Text()})
        .value();
  }

  const Token token_ = Token::Random();
  std::unique_ptr<Server> server_ =
      Server::Start({.bind = Ip::Loopback(), .port = 0, .token = token_}).value();
};

TEST_F(ClientTest, KeysAndValuesAreBinarySafe) {
  std::string bytes(256, '\0');
  std::iota(bytes.begin(), bytes.end(), '\0');
  Client client = Connect();
  ASSERT_TRUE(client.Set(bytes, bytes).ok());
  EXPECT_EQ(client.Get(bytes).value(), bytes);
  EXPECT_THAT(client.List().value(), ElementsAre(bytes));
}

TEST_F(ClientTest, SizesAtTheLimitsAreAcceptedAndLargerOnesRefused) {
  Client client = Connect();
  const std::string key(kKeyBytesMax, 'k');
  const std::string value(kValueBytesMax, 'v');
  ASSERT_TRUE(client.Set(key, value).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(client.Set(key + "k", "")));
  EXPECT_TRUE(absl::IsResourceExhausted(client.Set(key, value + "v")));
  EXPECT_TRUE(absl::IsResourceExhausted(client.Append(key, "v").status()));
  EXPECT_TRUE(
      absl::IsResourceExhausted(client.MultiSet({{"a", value}, {"b", value}, {"c", value}})));
  EXPECT_TRUE(client.CompareSet(key, value, value).value().written);
  EXPECT_TRUE(client.Get(key).value() == value);
  EXPECT_EQ(client.List().value().size(), 1);
}

TEST_F(ClientTest, ARefusedConnectionIsReportedAsData) {
  const std::string port = std::to_string(server_->port());
  server_.reset();
  Client client = Client::Create({.address = port, .token = token_.Text()}).value();
  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  int os_error = 0;
  while (os_error != ECONNREFUSED && absl::Now() < deadline) {
    os_error = Error(client.AwaitStore(absl::Milliseconds(10))).os_error();
  }
  EXPECT_EQ(os_error, ECONNREFUSED);
}

TEST_F(ClientTest, ThreadsShareOneClient) {
  constexpr int kThreads = 8;
  constexpr int kAdds = 200;
  Client client = Connect();
  auto blocked = std::async(std::launch::async, [&client] { return client.Get("late"); });
  std::vector<std::future<std::vector<int64_t>>> threads(kThreads);
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&client] {
      std::vector<int64_t> sums(kAdds);
      for (int64_t& sum : sums) sum = client.Add("counter", 1).value();
      return sums;
    });
  }
  std::set<int64_t> sums;
  for (auto& thread : threads) {
    for (const int64_t sum : thread.get()) sums.insert(sum);
  }
  EXPECT_EQ(sums.size(), kThreads * kAdds);
  EXPECT_EQ(*sums.rbegin(), kThreads * kAdds);
  ASSERT_TRUE(client.Set("late", "now").ok());
  EXPECT_EQ(blocked.get().value(), "now");
}

// With this many sessions, the store delays reading a request that follows one which is waiting.
TEST_F(ClientTest, AmongManySessionsAWriteIsNotBlockedByItsClientsBarrier) {
  static constexpr int kRanks = 40;
  std::vector<std::future<absl::Status>> ranks(kRanks);
  for (auto& rank : ranks) {
    rank = std::async(std::launch::async, [this]() -> absl::Status {
      Client client = Connect();
      MUSTER_ASSIGN_OR_RETURN(const Membership me, client.Join({.world_size = kRanks}));
      for (int i = 0; i < 3; ++i) MUSTER_RETURN_IF_ERROR(client.Barrier("in turn"));
      // Rank 0 enters the barrier only after all the others have written while waiting at it.
      if (me.rank == 0) MUSTER_RETURN_IF_ERROR(client.Get("all wrote").status());
      auto passing = std::async(std::launch::async, [&client] { return client.Barrier("last"); });
      for (int i = 0; me.rank > 0 && i < 10; ++i) {
        MUSTER_ASSIGN_OR_RETURN(const int64_t writes, client.Add("writes", 1));
        if (writes == int64_t{10} * (kRanks - 1))
          MUSTER_RETURN_IF_ERROR(client.Set("all wrote", ""));
      }
      return passing.get();
    });
  }
  for (auto& rank : ranks) EXPECT_EQ(rank.get(), absl::OkStatus());
}

TEST_F(ClientTest, ProgressReachesTheCallerAndCloseCancelsItsWait) {
  std::promise<std::string> progress;
  Client client = Connect([&progress](const std::string& text) { progress.set_value(text); });
  auto blocked = std::async(std::launch::async, [&client] { return client.Get("never"); });
  EXPECT_THAT(progress.get_future().get(), HasSubstr("key `never`"));
  client.Close();
  EXPECT_TRUE(absl::IsCancelled(blocked.get().status()));
  EXPECT_TRUE(absl::IsCancelled(client.Set("key", "value")));
}

TEST_F(ClientTest, ATimeoutCarriesItsDiagnosisAsData) {
  const absl::Status error =
      Connect().Join({.world_size = 4, .rank = 1, .timeout = absl::ZeroDuration()}).status();
  ASSERT_TRUE(absl::IsDeadlineExceeded(error)) << error;
  const Diagnosis diagnosis = Diagnose(error);
  EXPECT_EQ(diagnosis.expected, 4);
  EXPECT_EQ(diagnosis.arrived, 1);
  ASSERT_EQ(diagnosis.missing.size(), 1);
  EXPECT_THAT(diagnosis.missing[0].ranks, ElementsAre(0, 2, 3));
  EXPECT_EQ(diagnosis.missing[0].presence, RankReport::Presence::kNotSeen);
}

TEST_F(ClientTest, AMemberGathersForAllItsRanksAndResultsMayBeLarge) {
  const std::string large(3 << 20, 'x');
  auto other = std::async(std::launch::async, [&] {
    Client client = Connect();
    EXPECT_TRUE(client.Join({.world_size = 3, .rank = 2}).ok());
    return client.AllGather("g", large + "2").value();
  });
  Client client = Connect();
  ASSERT_TRUE(client.Join({.world_size = 3, .rank_count = 2}).ok());
  const std::vector<std::string> all = {large + "0", large + "1", large + "2"};
  EXPECT_TRUE(client.MultiAllGather("g", {all[0], all[1]}).value() == all);
  EXPECT_TRUE(other.get() == all);
}

TEST_F(ClientTest, MistakesAreRefusedWithoutHarmingTheSession) {
  Client client = Connect();
  EXPECT_TRUE(absl::IsInvalidArgument(client.Barrier("\xff")));
  EXPECT_TRUE(absl::IsInvalidArgument(client.Barrier("before joining")));
  EXPECT_TRUE(absl::IsInvalidArgument(client.Join({.world_size = -1}).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(client.Get("key", absl::Seconds(-1)).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(client.Set("", "value")));
  EXPECT_TRUE(client.Set("key", "value").ok());
}

TEST_F(ClientTest, AForkedChildIsRefusedAndLeavesTheParentAMember) {
  auto client = std::make_unique<Client>(Connect());
  ASSERT_TRUE(client->Join({.world_size = 1}).ok());
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = absl::IsFailedPrecondition(client->Set("key", "value"));
    client.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(client->Barrier("still here").ok());
}

}  // namespace
}  // namespace muster
