// Simulated clients of the TCPStore protocol, which make the requests that PyTorch's own client
// makes. They leave out the count of workers under `init/`, since it is optional and the barrier
// does its job.
#include <cstring>

#include "absl/strings/str_cat.h"
#include "bench/fatal_error.h"
#include "bench/load/tcp_connection.h"
#include "bench/tcpstore_encoding.h"

namespace muster::bench {
namespace {

constexpr uint32_t kTcpStoreMagic = 0x3C85F7CE;
constexpr std::string_view kReady("\0", 1);

// Encodes `fields` in order: integers and enumerations as they are, and strings after their length.
template <typename... Field>
std::string Pack(const Field&... fields) {
  std::string bytes;
  const auto append = [&bytes]<typename T>(const T& field) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      AppendInteger(bytes, field);
    } else {
      AppendBlob(bytes, field);
    }
  };
  (append(fields), ...);
  return bytes;
}

// The requests and the reply of an all-gather by multi-get. They are the same for every client, so
// they are built once.
struct MultiGet {
  std::string wait;
  std::string get;
  std::string reply;
};

class TcpStoreClient final : public SimulatedClient {
 public:
  TcpStoreClient(const World& world, int index, TcpTarget& target, TcpStoreGather gather,
                 MultiGet& shared)
      : SimulatedClient(world, index), connection_(target), gather_(gather), multi_get_(shared) {
    Require(world.ranks_each == 1, "a PyTorch client is one rank");
  }

  Task Connect() override {
    connection_.Open(world().port);
    co_await connection_.Send(Pack(TcpStoreOp::kValidate, kTcpStoreMagic));
    co_await RoundTrip();
  }

  Task RoundTrip() override {
    const auto pid = static_cast<uint32_t>(index() + 1);
    co_await connection_.Send(Pack(TcpStoreOp::kPing, pid));
    co_await connection_.Expect(Pack(pid), "the ping's echo");
  }

  Task ShareId(const std::string& id) override {
    const std::string key = "/default_pg/0//cuda//0";
    if (index() == 0) {
      co_await connection_.Send(Pack(TcpStoreOp::kSet, key, id));
    } else {
      co_await Get(key, id, "the ID");
    }
  }

  Task Barrier(int round) override { return BarrierOnKey(absl::StrCat("/barrier/", round)); }

  // The barrier comes before the wait, so that the server need not keep every rank waiting on every
  // key.
  Task AllGather(const std::vector<std::string>& values) override {
    const std::string& own = values[static_cast<size_t>(index())];
    if (gather_ == TcpStoreGather::kAppend) {
      co_await connection_.Send(Pack(TcpStoreOp::kAppend, std::string("/all"), own));
      co_await BarrierOnKey("/gathered");
      co_await GetAppended("/all", values);
      co_return;
    }
    if (multi_get_.reply.empty()) PlanMultiGet(values);
    co_await connection_.Send(Pack(TcpStoreOp::kSet, absl::StrCat("/g", index()), own));
    co_await BarrierOnKey("/gathered");
    co_await connection_.Send(multi_get_.wait);
    co_await connection_.Expect(kReady, "the end of a wait");
    co_await connection_.Send(multi_get_.get);
    co_await connection_.Expect(multi_get_.reply, "every rank's value");
  }

  Task ExchangeAddresses(const std::vector<std::string>& addresses) override {
    const auto key = [](size_t rank) { return absl::StrCat("/default_pg/0//cpu//0/", rank); };
    const auto me = static_cast<size_t>(index());
    co_await connection_.Send(Pack(TcpStoreOp::kSet, key(me), addresses[me]));
    for (size_t rank = 0; rank < addresses.size(); ++rank) {
      co_await Wait(key(rank));
      co_await Get(key(rank), addresses[rank], "a rank's address");
    }
  }

  Task AddMany(int before, int count) override {
    const std::string add =
        Pack(TcpStoreOp::kAdd, absl::StrCat("/default_pg/count/", index()), int64_t{1});
    std::string requests;
    std::string sums;
    for (int64_t sum = before + 1; sum <= before + count; ++sum) {
      requests += add;
      AppendInteger(sums, sum);
    }
    co_await connection_.Send(requests);
    co_await connection_.Expect(sums, "the running sum");
  }

 private:
  Task BarrierOnKey(std::string key) {
    co_await connection_.Send(Pack(TcpStoreOp::kBarrier, key, int64_t{world().clients}));
    co_await connection_.Expect(kReady, "a barrier's release");
  }

  Task Wait(std::string key) {
    co_await connection_.Send(Pack(TcpStoreOp::kWait, uint64_t{1}, key));
    co_await connection_.Expect(kReady, "the end of a wait");
  }

  Task Get(std::string key, const std::string& value, std::string_view what) {
    co_await Wait(key);
    co_await connection_.Send(Pack(TcpStoreOp::kGet, key));
    co_await connection_.Expect(Pack(value), what);
  }

  // Reads the values that all ranks appended to `key`, and checks that each is there once. They are
  // in order of arrival, and each begins with its rank.
  Task GetAppended(std::string key, const std::vector<std::string>& values) {
    const size_t size = values[0].size();
    std::string all;
    co_await Wait(key);
    co_await connection_.Send(Pack(TcpStoreOp::kGet, key));
    co_await connection_.Expect(Pack(uint64_t{size * values.size()}),
                                "the length of all the values");
    co_await connection_.Read(size * values.size(), all);
    std::vector<bool> seen(values.size());
    for (size_t offset = 0; offset < all.size(); offset += size) {
      uint32_t rank = 0;
      std::memcpy(&rank, &all[offset], sizeof rank);
      Require(rank < values.size() && !seen[rank] && all.compare(offset, size, values[rank]) == 0,
              "the server's answer is not every rank's value");
      seen[rank] = true;
    }
  }

  void PlanMultiGet(const std::vector<std::string>& values) {
    std::string keys = Pack(uint64_t{values.size()});
    for (size_t rank = 0; rank < values.size(); ++rank) {
      AppendBlob(keys, absl::StrCat("/g", rank));
      AppendBlob(multi_get_.reply, values[rank]);
    }
    multi_get_.wait = Pack(TcpStoreOp::kWait) + keys;
    multi_get_.get = Pack(TcpStoreOp::kMultiGet) + keys;
  }

  TcpConnection connection_;
  const TcpStoreGather gather_;
  MultiGet& multi_get_;
};

class TcpStoreTarget final : public TcpTarget {
 public:
  explicit TcpStoreTarget(TcpStoreGather gather) : gather_(gather) {}

  std::unique_ptr<SimulatedClient> NewClient(const World& world, int index) override {
    return std::make_unique<TcpStoreClient>(world, index, *this, gather_, multi_get_);
  }

 private:
  const TcpStoreGather gather_;
  MultiGet multi_get_;
};

}  // namespace

std::unique_ptr<Target> NewTcpStoreTarget(TcpStoreGather gather) {
  return std::make_unique<TcpStoreTarget>(gather);
}

}  // namespace muster::bench
