// Simulated clients of muster's gRPC session, which send the messages that the client library
// sends.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/random.h"
#include "base/rank_set.h"
#include "base/token_file.h"
#include "bench/fatal_error.h"
#include "bench/load/grpc_connection.h"
#include "bench/load/muster_requests.h"
#include "proto/messages.h"
#include "proto/operations.h"

namespace muster::bench {
namespace {

constexpr int kRanksPerHost = 8;
constexpr int kKeysPerFill = 1000;

// These sort in the order of their numbers.
std::string FilledKey(int number) {
  return absl::StrCat("dataset/shard/", absl::Dec(number, absl::kZeroPad8));
}

class MusterClient final : public SimulatedClient {
 public:
  MusterClient(const World& world, int index, GrpcTarget& target)
      : SimulatedClient(world, index), connection_(target) {}

  Task Connect() override {
    connection_.Open(world().port, GrpcConnection::Pings::kAsMusterDoes);
    static const Token& token = *new Token(FindOrMakeToken().value());
    const std::string nonce = RandomHex(kNonceDigits);
    co_await connection_.LogIn(kSessionMethod, token, nonce);
    const int host = world().ranks_each > 1 ? index() : index() / kRanksPerHost;
    v1::Request request;
    v1::HelloRequest& hello = *request.mutable_hello();
    hello.set_client_id(RandomHex(32));
    hello.set_job(world().job);
    hello.mutable_login()->set_nonce(nonce);
    hello.mutable_process()->set_host(absl::StrCat("node", host));
    hello.mutable_process()->set_pid(static_cast<uint32_t>(index() + 1));
    hello.mutable_process()->add_addresses(absl::StrCat("10.0.", host / 256, ".", host % 256));
    co_await Call(request);
    Require(reply_.has_hello(), "the store did not say hello");
  }

  Task RoundTrip() override {
    v1::Request request = AddRequest(index());
    co_await Call(request);
    Require(reply_.number() == ++adds_, "the store's answer is not the running sum");
  }

  Task Join() override {
    v1::Request request = JoinRequest(world(), index());
    co_await Call(request);
    const v1::Membership& me = reply_.membership();
    Require(std::cmp_equal(me.rank(), first_rank()) &&
                std::cmp_equal(me.rank_count(), world().ranks_each) &&
                std::cmp_equal(me.world_size(), world().ranks()),
            "the store gave a client the wrong ranks");
  }

  Task ShareId(const std::string& id) override {
    v1::Request request;
    request.mutable_broadcast()->set_name("id");
    if (index() == 0) request.mutable_broadcast()->add_values(id);
    co_await Call(request);
    Require(HasValue(id), "the store's answer is not the ID");
  }

  Task Barrier(int /*round*/) override {
    v1::Request request = BarrierRequest("all");
    co_await Call(request);
  }

  Task AllGather(const std::vector<std::string>& values) override {
    v1::Request request;
    request.mutable_all_gather()->set_name("values");
    const auto own = values.begin() + first_rank();
    request.mutable_all_gather()->mutable_values()->Assign(own, own + world().ranks_each);
    co_await Call(request);
    Require(std::ranges::equal(reply_.values(), values),
            "the store's answer is not every rank's value");
    v1::Reply().Swap(&reply_);  // Thousands of results would not fit in memory.
  }

  Task Write(const std::string& key, const std::string& value) override {
    v1::Request request;
    v1::Entry& entry = *request.mutable_set()->add_entries();
    entry.set_key(key);
    entry.set_value(value);
    co_await Call(request);
  }

  Task ReadBack(const std::string& key, const std::string& value) override {
    v1::Request request;
    request.mutable_get()->add_keys(key);
    co_await Exchange(request, absl::ZeroDuration());
    Require(HasValue(value), "an acknowledged write is gone");
  }

  Task Fill(int count) override {
    for (int number = 0; number < count;) {
      v1::Request request;
      for (const int end = std::min(count, number + kKeysPerFill); number < end; ++number) {
        request.mutable_set()->add_entries()->set_key(FilledKey(number));
      }
      co_await Call(request);
    }
  }

  Task List(int count) override {
    v1::Request request;
    request.mutable_list();
    co_await Call(request);
    Require(reply_.values_size() == count, "the store listed too few or too many keys");
    for (int number = 0; number < count; ++number) {
      Require(reply_.values(number) == FilledKey(number), "the store listed a wrong key");
    }
    v1::Reply().Swap(&reply_);
  }

  Task Reset(int count) override {
    v1::Request request;
    request.mutable_reset();
    co_await Call(request);
    Require(reply_.number() == count, "the store deleted too few or too many keys");
  }

  Task TimeOut(absl::Duration timeout) override {
    v1::Request request = BarrierRequest("doomed");
    co_await Exchange(request, timeout);
    const auto each = static_cast<uint32_t>(world().ranks_each);
    const uint32_t present = static_cast<uint32_t>(world().ranks()) - each;
    const v1::Problem& problem = reply_.error();
    if (problem.code() != v1::Problem::TIMED_OUT || problem.missing_size() != 1 ||
        problem.missing(0).presence() != v1::ALIVE ||
        problem.missing(0).ranks() != RankSet::Span(present, each).ToString()) {
      Die("the diagnosis does not name just the absent node: " + ToJson(reply_));
    }
  }

 private:
  int first_rank() const { return index() * world().ranks_each; }

  bool HasValue(const std::string& value) const {
    return reply_.values_size() == 1 && reply_.values(0) == value;
  }

  Task Exchange(v1::Request& request, absl::Duration timeout) {
    if (last_id_ > 1) request.add_acknowledged(last_id_);
    request.set_id(++last_id_);
    SetTimeout(request, timeout);
    co_await connection_.Write(request);
    do {
      co_await connection_.Read(reply_);
    } while (reply_.has_progress());
    if (reply_.id() != last_id_) Die("the store sent something unasked: " + ToJson(reply_));
  }

  Task Call(v1::Request& request) {
    co_await Exchange(request, kHangTimeout);
    if (reply_.has_error()) Die(ToError(reply_.error()).Text());
  }

  GrpcConnection connection_;
  v1::Reply reply_;
  uint64_t last_id_ = 0;
  int64_t adds_ = 0;
};

class MusterTarget final : public GrpcTarget {
 public:
  std::unique_ptr<SimulatedClient> NewClient(const World& world, int index) override {
    return std::make_unique<MusterClient>(world, index, *this);
  }
};

}  // namespace

std::unique_ptr<Target> NewMusterTarget() { return std::make_unique<MusterTarget>(); }

}  // namespace muster::bench
