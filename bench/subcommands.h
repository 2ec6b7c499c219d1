// The subcommands of the `bench` executable. main() runs one of them on the main thread. After a
// failure, each prints the reason and exits the process.
#pragma once

#include <cstdint>
#include <string>

namespace muster::bench {

// Describes the job to simulate: the server's port on loopback, and how many clients the job has.
struct World {
  uint16_t port = 0;
  std::string job;
  int clients = 0;
  int ranks_each = 0;

  int ranks() const { return clients * ranks_each; }
};

// `bench load`: simulates the clients of `world` against one kind of server, such as "muster" or
// "redis". Each line of stdin runs one phase. load/driver.cc lists the targets and the phases.
[[noreturn]] void RunLoadDriver(const std::string& target_name, const World& world);

// `bench node`: joins as one node of `world`, using the real client library. It prints "ready",
// waits for a line, joins, prints its node rank and the node count, and waits for another line.
void RunRendezvousNode(const World& world);

// `bench diagnose`: prints, as JSON, the seconds that node 0 takes to parse the nodes' answers and
// to diagnose each of several stalls in a simulated job. `ranks` must be a multiple of 8.
void TimeDiagnoses(uint32_t ranks);

// `bench epoll` and `bench echo`: servers that do as little as possible, and so show the least that
// a store could cost. The report calls them floors. They serve on loopback until they are killed.
[[noreturn]] void ServeMinimalTcpStore(uint16_t port);
[[noreturn]] void ServeGrpcEcho(uint16_t port);

}  // namespace muster::bench
