// Simulated clients of Redis. They never poll: they receive the ID by a blocking read of a stream.
// Entering a barrier is one script call that gets no reply, and the last call publishes the
// release. So a barrier costs the server one read and one write for each client.
#include "absl/strings/str_cat.h"
#include "bench/load/tcp_connection.h"

namespace muster::bench {
namespace {

constexpr char kArriveScript[] =
    "if redis.call('INCR', KEYS[1]) == tonumber(ARGV[1]) then "
    "redis.call('PUBLISH', 'released', KEYS[1]) end";
constexpr size_t kScriptNameBytes = 40;

std::string Bulk(const absl::AlphaNum& word) {
  return absl::StrCat("$", word.size(), "\r\n", word, "\r\n");
}

template <typename... Word>
std::string Array(const Word&... words) {
  return absl::StrCat("*", sizeof...(words), "\r\n", Bulk(words)...);
}

class RedisClient final : public SimulatedClient {
 public:
  RedisClient(const World& world, int index, TcpTarget& target)
      : SimulatedClient(world, index), connection_(target) {}

  // It asks for RESP3, in which a subscriber may still send commands.
  Task Connect() override {
    connection_.Open(world().port);
    co_await connection_.Send(Array("HELLO", 3) + Array("SCRIPT", "LOAD", kArriveScript) +
                              Array("SUBSCRIBE", "released"));
    std::string greeting;
    co_await connection_.ReadThrough(absl::StrCat("$", kScriptNameBytes, "\r\n"), greeting);
    co_await connection_.Read(kScriptNameBytes, script_);
    co_await connection_.Expect("\r\n>3\r\n" + Bulk("subscribe") + Bulk("released") + ":1\r\n",
                                "a subscription");
  }

  Task RoundTrip() override {
    co_await connection_.Send(Array("PING"));
    co_await connection_.Expect("+PONG\r\n", "a pong");
  }

  Task ShareId(const std::string& id) override {
    if (index() == 0) {
      co_await connection_.Send(Array("XADD", "id", "1-1", "v", id));
      co_await connection_.Expect(Bulk("1-1"), "an entry's number");
      co_return;
    }
    co_await connection_.Send(Array("XREAD", "BLOCK", 0, "STREAMS", "id", 0));
    co_await connection_.Expect(
        "%1\r\n" + Bulk("id") + "*1\r\n*2\r\n" + Bulk("1-1") + Array("v", id), "the ID");
  }

  Task Barrier(int round) override {
    const std::string key = absl::StrCat("barrier/", round);
    co_await connection_.Send(Array("CLIENT", "REPLY", "SKIP") +
                              Array("EVALSHA", script_, 1, key, world().clients));
    co_await connection_.Expect(">3\r\n" + Bulk("message") + Bulk("released") + Bulk(key),
                                "a barrier's release");
  }

 private:
  TcpConnection connection_;
  std::string script_;
};

class RedisTarget final : public TcpTarget {
 public:
  std::unique_ptr<SimulatedClient> NewClient(const World& world, int index) override {
    return std::make_unique<RedisClient>(world, index, *this);
  }
};

}  // namespace

std::unique_ptr<Target> NewRedisTarget() { return std::make_unique<RedisTarget>(); }

}  // namespace muster::bench
