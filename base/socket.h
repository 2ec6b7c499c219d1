// TCP with deadlines. Every socket made here is non-blocking, closes on exec and sends at once.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "base/address.h"
#include "base/fd.h"

namespace muster {

// When to stop waiting: at a time on Now()'s clock, or as soon as `cancelled` returns true.
struct Deadline {
  absl::Time time;
  // Asked every 50 ms. May be empty.
  std::function<bool()> cancelled = nullptr;

  bool Passed() const;
};

// A socket, or the errno that explains why there is none.
struct SocketResult {
  Fd fd;
  int error = 0;
};

// Port 0 picks a free port. The wildcard "::" covers IPv4 too, also on hosts without IPv6.
SocketResult Listen(const Ip& ip, uint16_t port);
// Does not wait: the error is EAGAIN if nobody is calling.
SocketResult Accept(int listener, SocketAddress* peer = nullptr);
// The error is ETIMEDOUT if patience ran out. `scope` is the index of the interface through which
// to reach a link-local IPv6 address.
SocketResult Connect(const Ip& ip, uint16_t port, const Deadline& deadline, uint32_t scope = 0);

// Looks `host` up afresh, IPv4 first. The error's message is the resolver's reason.
absl::StatusOr<std::vector<Ip>> Resolve(const std::string& host, const Deadline& deadline);

// Waits for poll()'s `events`. Returns false if patience ran out.
bool AwaitReady(int fd, int16_t events, const Deadline& deadline);
bool SendAll(int fd, absl::string_view bytes, const Deadline& deadline);
// Reads until there are `count` bytes, the peer closes or patience runs out.
std::string ReceiveUpTo(int fd, size_t count, const Deadline& deadline);

// The address from which this host would call `destination`. It sends nothing.
std::optional<Ip> SourceFor(const Ip& destination);

SocketAddress LocalAddress(int fd);
inline Ip LocalIp(int fd) { return LocalAddress(fd).ip; }
inline uint16_t LocalPort(int fd) { return LocalAddress(fd).port; }
// Returns nullopt unless `fd` is a connected socket.
std::optional<SocketAddress> PeerAddress(int fd);

}  // namespace muster
