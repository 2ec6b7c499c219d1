// A side is one kind of server, and the best recipe that it offers for each piece of work. A player
// is one of its simulated clients, with a socket of its own.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/fd.h"
#include "bench/load/task.h"
#include "bench/programs.h"

namespace muster::bench {

// Each call checks what the server answers. Work for which a side has no recipe is an error.
class Player {
 public:
  Player(const World& world, int index) : world_(world), index_(index) {}
  virtual ~Player() = default;

  virtual Task Connect() = 0;
  // The smallest request that gets an answer.
  virtual Task RoundTrip() = 0;
  // Learns this client's ranks. Where the server does not assign them, that takes no request.
  virtual Task Join() { co_return; }
  // The first client gives `id`; the others must receive it.
  virtual Task ShareId(const std::string& id) = 0;
  // Rounds count from zero.
  virtual Task Barrier(int round) = 0;

  // Gives its own ranks' `values`, and must receive them all.
  virtual Task AllGather(const std::vector<std::string>& values);
  // Swaps `addresses` with the requests that gloo makes.
  virtual Task SwapAddresses(const std::vector<std::string>& addresses);
  // Sends `count` adds at once, after `before` earlier ones.
  virtual Task AddMany(int before, int count);
  virtual Task Write(const std::string& key, const std::string& value);
  virtual Task ReadBack(const std::string& key, const std::string& value);
  // Waits at a barrier that the last client stays away from, and must be told exactly that.
  virtual Task TimeOut(absl::Duration timeout);

 protected:
  const World& world() const { return world_; }
  int index() const { return index_; }

 private:
  const World& world_;
  const int index_;
};

class Side {
 public:
  virtual ~Side() = default;

  virtual std::unique_ptr<Player> NewPlayer(const World& world, int index) = 0;
  // Resumes the players that can go on, waiting until `deadline` at most for there to be one.
  // Returns whether anything happened.
  virtual bool Poll(absl::Time deadline) = 0;
  // False for a floor that answers at once, and so has no barrier to check.
  virtual bool holds_back() const { return true; }
};

// How PyTorch's wire does an all-gather.
enum class TorchGather { kMultiGet, kAppend };

std::unique_ptr<Side> NewMusterSide();
std::unique_ptr<Side> NewEchoSide();
std::unique_ptr<Side> NewTorchSide(TorchGather gather);
std::unique_ptr<Side> NewRedisSide();
std::unique_ptr<Side> NewEtcdSide();

// No phase should come near this. It only turns a hang into a failure.
inline constexpr absl::Duration kPatience = absl::Minutes(3);

// A connected, non-blocking socket.
Fd Dial(uint16_t port);
// The same, from a loopback address that few other connections have. A store limits how many
// connections of one host may be logging in at once, and real nodes do not share an address.
Fd DialFromManyHosts(uint16_t port);

// `bytes` bytes that differ for each `number`, and begin with it.
std::string ValueFor(uint32_t number, size_t bytes);

}  // namespace muster::bench
