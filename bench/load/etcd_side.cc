// etcd, with no polling. Each client keeps one watch, on the keys that release it. A barrier is one
// transaction, in which the last to arrive also writes such a key.
#include <deque>

#include "absl/strings/str_cat.h"
#include "bench/etcd.pb.h"
#include "bench/load/channel.h"

namespace muster::bench {
namespace {

class EtcdPlayer final : public Player {
 public:
  EtcdPlayer(const World& world, int index, GrpcSide& side)
      : Player(world, index), channel_(side) {}

  Task Connect() override {
    channel_.Open(world().port, Channel::Pings::kNone);
    co_return;
  }

  Task RoundTrip() override {
    etcd::RangeResponse response;
    co_await Range("absent", response);
    Require(response.found().empty(), "etcd found a key that nobody wrote");
  }

  Task Join() override {
    etcd::WatchRequest request;
    request.mutable_create()->set_key("news/");
    request.mutable_create()->set_range_end("news0");
    request.mutable_create()->set_start_revision(1);  // The ID may be there already.
    co_await channel_.StartStream("/etcdserverpb.Watch/Watch");
    co_await channel_.Write(request);
  }

  Task ShareId(const std::string& id) override {
    const std::string key = "news/id";
    if (index() == 0) co_await Write(key, id);
    co_await ExpectNews(key, id);
  }

  Task Barrier(int round) override {
    const std::string count = absl::StrCat("count/", round);
    const std::string release = absl::StrCat("news/", round);
    etcd::TxnRequest request;
    etcd::TxnRequest::Condition& is_last = *request.add_conditions();
    is_last.set_key(count);
    is_last.set_version(world().clients - 1);
    request.add_success()->mutable_put()->set_key(release);
    request.add_failure()->mutable_put()->set_key(count);
    etcd::Done done;
    co_await channel_.Call("/etcdserverpb.KV/Txn", request, done);
    co_await ExpectNews(release, "");
  }

  Task Write(const std::string& key, const std::string& value) override {
    etcd::PutRequest request;
    request.set_key(key);
    request.set_value(value);
    etcd::Done done;
    co_await channel_.Call("/etcdserverpb.KV/Put", request, done);
  }

  Task ReadBack(const std::string& key, const std::string& value) override {
    etcd::RangeResponse response;
    co_await Range(key, response);
    Require(response.found_size() == 1 && response.found(0).value() == value,
            "an acknowledged write is gone");
  }

 private:
  Task Range(std::string key, etcd::RangeResponse& response) {
    etcd::RangeRequest request;
    request.set_key(std::move(key));
    co_await channel_.Call("/etcdserverpb.KV/Range", request, response);
  }

  Task ExpectNews(std::string_view key, std::string_view value) {
    while (news_.empty()) {
      etcd::WatchResponse response;
      co_await channel_.Read(response);
      Require(!response.cancelled(), "etcd cancelled a watch");
      for (const auto& event : response.events()) news_.push_back(event.written());
    }
    Require(news_.front().key() == key && news_.front().value() == value,
            "etcd's event is not the one awaited");
    news_.pop_front();
  }

  Channel channel_;
  std::deque<etcd::KeyValue> news_;
};

class EtcdSide final : public GrpcSide {
 public:
  std::unique_ptr<Player> NewPlayer(const World& world, int index) override {
    return std::make_unique<EtcdPlayer>(world, index, *this);
  }
};

}  // namespace

std::unique_ptr<Side> NewEtcdSide() { return std::make_unique<EtcdSide>(); }

}  // namespace muster::bench
