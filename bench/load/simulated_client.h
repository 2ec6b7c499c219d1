// The interfaces that let the load driver run the same work against different servers.
//
// A Target is one kind of server, such as muster or Redis. It creates clients and runs their event
// loop. (The command line and the report call it a side.) A SimulatedClient is one client with its
// own socket. It does each piece of work in the fastest way that its server offers.
//
// The driver owns the Target, and a ClientGroup owns the clients. The load driver has one thread,
// and only that thread may use them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "bench/load/coroutine.h"
#include "bench/subcommands.h"

namespace muster::bench {

// Each call checks the server's answer, and exits the process if it is wrong. So does a call for
// work that this kind of server cannot do.
class SimulatedClient {
 public:
  SimulatedClient(const World& world, int index) : world_(world), index_(index) {}
  virtual ~SimulatedClient() = default;

  virtual Task Connect() = 0;
  // Makes the smallest request that gets an answer.
  virtual Task RoundTrip() = 0;
  // Learns this client's ranks. If the server does not assign ranks, this makes no request.
  virtual Task Join() { co_return; }
  // Broadcasts `id`: client 0 sends it, and the others check that they receive it.
  virtual Task ShareId(const std::string& id) = 0;
  // Waits at the barrier of `round`, which counts from zero.
  virtual Task Barrier(int round) = 0;

  // Sends the elements of `values` that belong to this client's ranks, and checks that it receives
  // all of `values`.
  virtual Task AllGather(const std::vector<std::string>& values);
  // Publishes this client's element of `addresses` and reads every element, with the requests that
  // gloo makes.
  virtual Task ExchangeAddresses(const std::vector<std::string>& addresses);
  // Sends `count` increments without waiting between them. `before` is how many it sent earlier.
  virtual Task AddMany(int before, int count);
  virtual Task Write(const std::string& key, const std::string& value);
  virtual Task ReadBack(const std::string& key, const std::string& value);
  // Sets `count` keys with empty values, many in each request.
  virtual Task Fill(int count);
  // Lists the job's keys, and checks that they are those of Fill().
  virtual Task List(int count);
  // Deletes the job, and checks that it had `count` keys.
  virtual Task Reset(int count);
  // Waits at a barrier that the last client never enters, and checks that the timeout's diagnosis
  // names exactly that client.
  virtual Task TimeOut(absl::Duration timeout);

 protected:
  const World& world() const { return world_; }
  int index() const { return index_; }

 private:
  const World& world_;
  const int index_;
};

class Target {
 public:
  virtual ~Target() = default;

  virtual std::unique_ptr<SimulatedClient> NewClient(const World& world, int index) = 0;
  // Resumes the clients whose I/O is ready, waiting no later than `deadline` for there to be one.
  // Returns whether any I/O was ready.
  virtual bool Poll(absl::Time deadline) = 0;
  // Whether a barrier makes clients wait. It is false for the echo server, which answers at once.
  virtual bool barriers_block() const { return true; }
};

// The two ways to all-gather over the TCPStore protocol: each rank sets its own key and reads all
// keys, or all ranks append to one key and read it.
enum class TcpStoreGather { kMultiGet, kAppend };

std::unique_ptr<Target> NewMusterTarget();
std::unique_ptr<Target> NewEchoTarget();
std::unique_ptr<Target> NewTcpStoreTarget(TcpStoreGather gather);
std::unique_ptr<Target> NewRedisTarget();
std::unique_ptr<Target> NewEtcdTarget();

// Turns a hang into a failure. No phase should take nearly this long.
inline constexpr absl::Duration kHangTimeout = absl::Minutes(3);

}  // namespace muster::bench
