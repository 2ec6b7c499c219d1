// Simulated clients of etcd. They never poll: each keeps one watch on the keys under `news/`, which
// carry the ID and the releases of barriers. Entering a barrier is one transaction, in which the
// last client to arrive writes the release key.
#include <deque>

#include "absl/strings/str_cat.h"
#include "bench/etcd.pb.h"
#include "bench/fatal_error.h"
#include "bench/load/grpc_connection.h"

namespace muster::bench {
namespace {

class EtcdClient final : public SimulatedClient {
 public:
  EtcdClient(const World& world, int index, GrpcTarget& target)
      : SimulatedClient(world, index), connection_(target) {}

  Task Connect() override {
    connection_.Open(world().port, GrpcConnection::Pings::kNone);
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
    co_await connection_.StartStream("/etcdserverpb.Watch/Watch");
    co_await connection_.Write(request);
  }

  Task ShareId(const std::string& id) override {
    const std::string key = "news/id";
    if (index() == 0) co_await Write(key, id);
    co_await ExpectEvent(key, id);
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
    co_await connection_.Call("/etcdserverpb.KV/Txn", request, done);
    co_await ExpectEvent(release, "");
  }

  Task Write(const std::string& key, const std::string& value) override {
    etcd::PutRequest request;
    request.set_key(key);
    request.set_value(value);
    etcd::Done done;
    co_await connection_.Call("/etcdserverpb.KV/Put", request, done);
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
    co_await connection_.Call("/etcdserverpb.KV/Range", request, response);
  }

  Task ExpectEvent(std::string_view key, std::string_view value) {
    while (events_.empty()) {
      etcd::WatchResponse response;
      co_await connection_.Read(response);
      Require(!response.cancelled(), "etcd cancelled a watch");
      for (const auto& event : response.events()) events_.push_back(event.written());
    }
    Require(events_.front().key() == key && events_.front().value() == value,
            "etcd's event is not the one awaited");
    events_.pop_front();
  }

  GrpcConnection connection_;
  std::deque<etcd::KeyValue> events_;
};

class EtcdTarget final : public GrpcTarget {
 public:
  std::unique_ptr<SimulatedClient> NewClient(const World& world, int index) override {
    return std::make_unique<EtcdClient>(world, index, *this);
  }
};

}  // namespace

std::unique_ptr<Target> NewEtcdTarget() { return std::make_unique<EtcdTarget>(); }

}  // namespace muster::bench
