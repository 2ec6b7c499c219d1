// What `bench` can be asked to be. None of these returns after a failure: it prints why and exits.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace muster::bench {

[[noreturn]] void Die(const std::string& why);

inline void Require(bool holds, std::string_view otherwise) {
  if (!holds) Die(std::string(otherwise));
}

// The simulated clients of one job.
struct World {
  uint16_t port = 0;
  std::string job;
  int clients = 0;
  int ranks_each = 0;

  int ranks() const { return clients * ranks_each; }
};

// Plays `world` against a server, one phase for each line of stdin. load/driver.cc lists them.
[[noreturn]] void Drive(const std::string& side, const World& world);

// One node of `world`, on the real client library. It prints "ready", waits for a line, joins, and
// prints its node rank and the node count.
void PlayNode(const World& world);

// The floors, which serve on loopback until they are killed.
[[noreturn]] void ServeEpoll(uint16_t port);
[[noreturn]] void ServeEcho(uint16_t port);

}  // namespace muster::bench
