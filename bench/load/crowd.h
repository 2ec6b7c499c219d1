// All the players of one job, and the phases that they go through together. Each phase returns
// once every player has finished it and checked its result.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "absl/time/time.h"
#include "bench/load/side.h"

namespace muster::bench {

class Crowd {
 public:
  Crowd(Side& side, const World& world);

  void Connect();
  // Connects, joins, shares a 128-byte ID and passes a barrier.
  void Start();
  void Barriers(int count);
  void AllGather(size_t value_bytes);
  void SwapAddresses();
  // Each client adds `count` times, a batch at a time.
  void Add(int count);
  // Each client writes `count` keys, one after another.
  void Write(int count);
  void ReadBack(int count);
  void RoundTrip();
  // Keeps the connections alive, and sends nothing else.
  void Idle(absl::Duration duration);
  // Returns how long after the earliest timeout the last client had its diagnosis.
  absl::Duration TimeOut(absl::Duration timeout);

 private:
  struct Round {
    int entered = 0;
    Event all_but_last;
  };

  // Runs `play` for every player at once.
  void Everyone(const std::function<Task(Player&, int index)>& play);
  Task Barrier(int index, size_t round);

  Side& side_;
  const World& world_;
  std::vector<std::unique_ptr<Player>> players_;
  std::deque<Round> rounds_;
};

}  // namespace muster::bench
