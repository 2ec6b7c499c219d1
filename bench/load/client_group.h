// All the simulated clients of one job, and the phases that they run together. Each phase returns
// once every client has finished it and checked its result.
//
// The group owns its clients, and borrows the Target and the World, which must outlive it. The load
// driver has one thread, and only that thread may use it.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "absl/time/time.h"
#include "bench/load/simulated_client.h"

namespace muster::bench {

class ClientGroup {
 public:
  ClientGroup(Target& target, const World& world);

  void Connect();
  // Connects, joins, shares a 128-byte ID and passes a barrier.
  void Start();
  void Barriers(int count);
  void AllGather(size_t value_bytes);
  void ExchangeAddresses();
  // Each client adds `count` times, a batch at a time.
  void Add(int count);
  // Each client writes `count` keys, one after another.
  void Write(int count);
  void ReadBack(int count);
  void RoundTrip();
  // Each client makes that call of SimulatedClient, with `count`.
  void Each(Task (SimulatedClient::*call)(int), int count);
  // Keeps the connections alive, and sends nothing else.
  void Idle(absl::Duration duration);
  // Makes all clients but the last time out at a barrier. Returns how long after the earliest
  // possible timeout they all had their diagnosis.
  absl::Duration TimeOut(absl::Duration timeout);

 private:
  struct Round {
    int entered = 0;
    Event others_entered;
  };

  // Runs `run` for all clients concurrently, and returns when all have finished.
  void RunOnAllClients(const std::function<Task(SimulatedClient&, int index)>& run);
  Task Barrier(int index, size_t round);

  Target& target_;
  const World& world_;
  std::vector<std::unique_ptr<SimulatedClient>> clients_;
  std::deque<Round> rounds_;
};

}  // namespace muster::bench
