// Takes a phase from each line of stdin, and answers with a line of JSON: the phase's wall time,
// the connections that are open to the server, and any figure of its own. It first says "ready".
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
#include "bench/load/crowd.h"

namespace muster::bench {
namespace {

constexpr absl::Duration kProbeInterval = absl::Milliseconds(1);

std::unique_ptr<Side> NewSide(const std::string& name) {
  if (name == "muster") return NewMusterSide();
  if (name == "echo") return NewEchoSide();
  if (name == "torch") return NewTorchSide(TorchGather::kMultiGet);
  if (name == "torch-append") return NewTorchSide(TorchGather::kAppend);
  if (name == "redis") return NewRedisSide();
  if (name == "etcd") return NewEtcdSide();
  Die("there is no side named " + name);
}

// Asks the kernel, so that clients which share a connection count once.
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

// Makes small requests until another line comes, and returns the slowest one's latency.
absl::Duration Probe(Crowd& crowd) {
  const absl::Time deadline = Now() + kPatience;
  absl::Duration slowest;
  std::cout << "probing" << std::endl;
  pollfd input = {STDIN_FILENO, POLLIN, 0};
  do {
    const absl::Time started = Now();
    Require(started < deadline, "the probe was never stopped");
    crowd.RoundTrip();
    slowest = std::max(slowest, Now() - started);
    crowd.Idle(kProbeInterval);
  } while (poll(&input, 1, 0) == 0);
  std::string stop;
  std::getline(std::cin, stop);
  return slowest;
}

void RunPhase(Crowd& crowd, const std::string& line, nlohmann::json& figures) {
  std::string phase;
  int number = 0;
  std::istringstream(line) >> phase >> number;
  if (phase == "connect") return crowd.Connect();
  if (phase == "start") return crowd.Start();
  if (phase == "barriers") return crowd.Barriers(number);
  if (phase == "gather") return crowd.AllGather(static_cast<size_t>(number));
  if (phase == "gloo") return crowd.SwapAddresses();
  if (phase == "add") return crowd.Add(number);
  if (phase == "write") return crowd.Write(number);
  if (phase == "read") return crowd.ReadBack(number);
  if (phase == "request") return crowd.RoundTrip();
  if (phase == "idle") return crowd.Idle(absl::Seconds(number));
  Require(phase == "probe" || phase == "time-out", "there is no phase named " + phase);
  figures["latency_ms"] = absl::ToDoubleMilliseconds(
      phase == "probe" ? Probe(crowd) : crowd.TimeOut(absl::Seconds(number)));
}

}  // namespace

void Drive(const std::string& side_name, const World& world) {
  const std::unique_ptr<Side> side = NewSide(side_name);
  Crowd crowd(*side, world);
  std::cout << "ready" << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    nlohmann::json figures;
    const absl::Time started = Now();
    RunPhase(crowd, line, figures);
    figures["wall_ms"] = absl::ToDoubleMilliseconds(Now() - started);
    figures["sockets"] = CountConnections(world.port);
    std::cout << figures << std::endl;
  }
  std::_Exit(0);  // Every stream still has a read under way.
}

}  // namespace muster::bench
