// Redis, with no polling. The ID is a blocking read of a stream. A barrier is one script call that
// gets no reply, and one message to subscribers: a read and a write for each client.
#include "absl/strings/str_cat.h"
#include "bench/load/wire.h"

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

class RedisPlayer final : public Player {
 public:
  RedisPlayer(const World& world, int index, WireSide& side) : Player(world, index), wire_(side) {}

  // The third version of the protocol lets a subscriber send commands.
  Task Connect() override {
    wire_.Open(world().port);
    co_await wire_.Send(Array("HELLO", 3) + Array("SCRIPT", "LOAD", kArriveScript) +
                        Array("SUBSCRIBE", "released"));
    std::string greeting;
    co_await wire_.ReadThrough(absl::StrCat("$", kScriptNameBytes, "\r\n"), greeting);
    co_await wire_.Read(kScriptNameBytes, script_);
    co_await wire_.Expect("\r\n>3\r\n" + Bulk("subscribe") + Bulk("released") + ":1\r\n",
                          "a subscription");
  }

  Task RoundTrip() override {
    co_await wire_.Send(Array("PING"));
    co_await wire_.Expect("+PONG\r\n", "a pong");
  }

  Task ShareId(const std::string& id) override {
    if (index() == 0) {
      co_await wire_.Send(Array("XADD", "id", "1-1", "v", id));
      co_await wire_.Expect(Bulk("1-1"), "an entry's number");
      co_return;
    }
    co_await wire_.Send(Array("XREAD", "BLOCK", 0, "STREAMS", "id", 0));
    co_await wire_.Expect("%1\r\n" + Bulk("id") + "*1\r\n*2\r\n" + Bulk("1-1") + Array("v", id),
                          "the ID");
  }

  Task Barrier(int round) override {
    const std::string key = absl::StrCat("barrier/", round);
    co_await wire_.Send(Array("CLIENT", "REPLY", "SKIP") +
                        Array("EVALSHA", script_, 1, key, world().clients));
    co_await wire_.Expect(">3\r\n" + Bulk("message") + Bulk("released") + Bulk(key),
                          "a barrier's release");
  }

 private:
  Wire wire_;
  std::string script_;
};

class RedisSide final : public WireSide {
 public:
  std::unique_ptr<Player> NewPlayer(const World& world, int index) override {
    return std::make_unique<RedisPlayer>(world, index, *this);
  }
};

}  // namespace

std::unique_ptr<Side> NewRedisSide() { return std::make_unique<RedisSide>(); }

}  // namespace muster::bench
