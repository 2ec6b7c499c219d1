// PyTorch's wire, with the requests that its own client makes for each call. The count of workers
// under `init/` is left out, since it is optional and the barrier does its job.
#include <cstring>

#include "absl/strings/str_cat.h"
#include "bench/load/wire.h"
#include "bench/torch_ops.h"

namespace muster::bench {
namespace {

constexpr uint32_t kTorchMagic = 0x3C85F7CE;
constexpr std::string_view kReady("\0", 1);

// Integers go as they are; anything else goes as a blob.
template <typename... Field>
std::string Pack(const Field&... fields) {
  std::string bytes;
  const auto append = [&bytes]<typename T>(const T& field) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      AppendWord(bytes, field);
    } else {
      AppendBlob(bytes, field);
    }
  };
  (append(fields), ...);
  return bytes;
}

// What is the same for every player of an all-gather.
struct MultiGet {
  std::string wait;
  std::string get;
  std::string reply;
};

class TorchPlayer final : public Player {
 public:
  TorchPlayer(const World& world, int index, WireSide& side, TorchGather gather, MultiGet& shared)
      : Player(world, index), wire_(side), gather_(gather), multi_get_(shared) {
    Require(world.ranks_each == 1, "a PyTorch client is one rank");
  }

  Task Connect() override {
    wire_.Open(world().port);
    co_await wire_.Send(Pack(TorchOp::kValidate, kTorchMagic));
    co_await RoundTrip();
  }

  Task RoundTrip() override {
    const auto pid = static_cast<uint32_t>(index() + 1);
    co_await wire_.Send(Pack(TorchOp::kPing, pid));
    co_await wire_.Expect(Pack(pid), "the ping's echo");
  }

  Task ShareId(const std::string& id) override {
    const std::string key = "/default_pg/0//cuda//0";
    if (index() == 0) {
      co_await wire_.Send(Pack(TorchOp::kSet, key, id));
    } else {
      co_await Get(key, id, "the ID");
    }
  }

  Task Barrier(int round) override { return Meet(absl::StrCat("/barrier/", round)); }

  // The barrier spares the server from parking every rank on every key.
  Task AllGather(const std::vector<std::string>& values) override {
    const std::string& mine = values[static_cast<size_t>(index())];
    if (gather_ == TorchGather::kAppend) {
      co_await wire_.Send(Pack(TorchOp::kAppend, std::string("/all"), mine));
      co_await Meet("/gathered");
      co_await GetAppended("/all", values);
      co_return;
    }
    if (multi_get_.reply.empty()) PlanMultiGet(values);
    co_await wire_.Send(Pack(TorchOp::kSet, absl::StrCat("/g", index()), mine));
    co_await Meet("/gathered");
    co_await wire_.Send(multi_get_.wait);
    co_await wire_.Expect(kReady, "the end of a wait");
    co_await wire_.Send(multi_get_.get);
    co_await wire_.Expect(multi_get_.reply, "every rank's value");
  }

  Task SwapAddresses(const std::vector<std::string>& addresses) override {
    const auto key = [](size_t rank) { return absl::StrCat("/default_pg/0//cpu//0/", rank); };
    const auto me = static_cast<size_t>(index());
    co_await wire_.Send(Pack(TorchOp::kSet, key(me), addresses[me]));
    for (size_t rank = 0; rank < addresses.size(); ++rank) {
      co_await Wait(key(rank));
      co_await Get(key(rank), addresses[rank], "a rank's address");
    }
  }

  Task AddMany(int before, int count) override {
    const std::string add =
        Pack(TorchOp::kAdd, absl::StrCat("/default_pg/count/", index()), int64_t{1});
    std::string requests;
    std::string sums;
    for (int64_t sum = before + 1; sum <= before + count; ++sum) {
      requests += add;
      AppendWord(sums, sum);
    }
    co_await wire_.Send(requests);
    co_await wire_.Expect(sums, "the running sum");
  }

 private:
  Task Meet(std::string key) {
    co_await wire_.Send(Pack(TorchOp::kBarrier, key, int64_t{world().clients}));
    co_await wire_.Expect(kReady, "a barrier's release");
  }

  Task Wait(std::string key) {
    co_await wire_.Send(Pack(TorchOp::kWait, uint64_t{1}, key));
    co_await wire_.Expect(kReady, "the end of a wait");
  }

  Task Get(std::string key, const std::string& value, std::string_view what) {
    co_await Wait(key);
    co_await wire_.Send(Pack(TorchOp::kGet, key));
    co_await wire_.Expect(Pack(value), what);
  }

  // The values come in order of arrival, and each begins with its rank.
  Task GetAppended(std::string key, const std::vector<std::string>& values) {
    const size_t size = values[0].size();
    std::string all;
    co_await Wait(key);
    co_await wire_.Send(Pack(TorchOp::kGet, key));
    co_await wire_.Expect(Pack(uint64_t{size * values.size()}), "the length of all the values");
    co_await wire_.Read(size * values.size(), all);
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
    multi_get_.wait = Pack(TorchOp::kWait) + keys;
    multi_get_.get = Pack(TorchOp::kMultiGet) + keys;
  }

  Wire wire_;
  const TorchGather gather_;
  MultiGet& multi_get_;
};

class TorchSide final : public WireSide {
 public:
  explicit TorchSide(TorchGather gather) : gather_(gather) {}

  std::unique_ptr<Player> NewPlayer(const World& world, int index) override {
    return std::make_unique<TorchPlayer>(world, index, *this, gather_, multi_get_);
  }

 private:
  const TorchGather gather_;
  MultiGet multi_get_;
};

}  // namespace

std::unique_ptr<Side> NewTorchSide(TorchGather gather) {
  return std::make_unique<TorchSide>(gather);
}

}  // namespace muster::bench
