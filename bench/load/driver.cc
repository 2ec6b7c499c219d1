// `bench load`: the load driver. It prints "ready", and then runs one phase for each line of stdin.
// It answers each with a line of JSON, which holds the phase's wall time, the number of connections
// that are open to the server, and the latency if the phase measures one.
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "base/socket.h"
#include "base/time.h"
#include "bench/fatal_error.h"
#include "bench/load/client_group.h"

namespace muster::bench {
namespace {

constexpr absl::Duration kProbeInterval = absl::Milliseconds(1);

std::unique_ptr<Target> NewTarget(const std::string& name) {
  if (name == "muster") return NewMusterTarget();
  if (name == "echo") return NewEchoTarget();
  if (name == "torch") return NewTcpStoreTarget(TcpStoreGather::kMultiGet);
  if (name == "torch-append") return NewTcpStoreTarget(TcpStoreGather::kAppend);
  if (name == "redis") return NewRedisTarget();
  if (name == "etcd") return NewEtcdTarget();
  Die("there is no side named " + name);
}

// Counts this process's connections to `port`. It asks the kernel, so that clients which share a
// connection count once.
size_t CountConnections(uint16_t port) {
  std::set<SocketAddress> local_addresses;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    sockaddr_in peer{};
    socklen_t length = sizeof peer;
    if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &length) == 0 &&
        peer.sin_family == AF_INET && ntohs(peer.sin_port) == port) {
      local_addresses.insert(LocalAddress(fd));
    }
  }
  return local_addresses.size();
}

// Gets a small key until the next line of stdin arrives, and returns the slowest get's latency.
absl::Duration Probe(ClientGroup& group) {
  const absl::Time deadline = Now() + kHangTimeout;
  absl::Duration slowest;
  group.Write(1);
  std::cout << "probing" << std::endl;
  pollfd input = {STDIN_FILENO, POLLIN, 0};
  do {
    const absl::Time started = Now();
    Require(started < deadline, "the probe was never stopped");
    group.ReadBack(1);
    slowest = std::max(slowest, Now() - started);
    group.Idle(kProbeInterval);
  } while (poll(&input, 1, 0) == 0);
  std::string stop;
  std::getline(std::cin, stop);
  return slowest;
}

void RunPhase(ClientGroup& group, const std::string& line, nlohmann::json& figures) {
  std::string phase;
  int number = 0;
  std::istringstream(line) >> phase >> number;
  if (phase == "connect") return group.Connect();
  if (phase == "start") return group.Start();
  if (phase == "barriers") return group.Barriers(number);
  if (phase == "gather") return group.AllGather(static_cast<size_t>(number));
  if (phase == "gloo") return group.ExchangeAddresses();
  if (phase == "add") return group.Add(number);
  if (phase == "write") return group.Write(number);
  if (phase == "read") return group.ReadBack(number);
  if (phase == "fill") return group.Each(&SimulatedClient::Fill, number);
  if (phase == "list") return group.Each(&SimulatedClient::List, number);
  if (phase == "reset") return group.Each(&SimulatedClient::Reset, number);
  if (phase == "request") return group.RoundTrip();
  if (phase == "idle") return group.Idle(absl::Seconds(number));
  Require(phase == "probe" || phase == "time-out", "there is no phase named " + phase);
  figures["latency_ms"] = absl::ToDoubleMilliseconds(
      phase == "probe" ? Probe(group) : group.TimeOut(absl::Seconds(number)));
}

}  // namespace

void RunLoadDriver(const std::string& target_name, const World& world) {
  const std::unique_ptr<Target> target = NewTarget(target_name);
  ClientGroup group(*target, world);
  std::cout << "ready" << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    nlohmann::json figures;
    const absl::Time started = Now();
    RunPhase(group, line, figures);
    figures["wall_ms"] = absl::ToDoubleMilliseconds(Now() - started);
    figures["sockets"] = CountConnections(world.port);
    std::cout << figures << std::endl;
  }
  std::_Exit(0);  // Every stream still has a read under way.
}

}  // namespace muster::bench
