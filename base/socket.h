// TCP sockets and name lookup, with deadlines. Every socket made here is non-blocking, closes on
// exec and has TCP_NODELAY set.
//
// The functions keep no state, so any thread may call them. The caller owns every socket.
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
  // Polled every 50 ms on the waiting thread. It may be empty.
  std::function<bool()> cancelled = nullptr;

  bool Passed() const;
};

// A socket, or the errno that explains why there is none.
struct SocketResult {
  Fd fd;
  int error = 0;
};

// Opens a listening socket. Port 0 picks a free port. The wildcard "::" covers IPv4 too, and also
// works on hosts without IPv6.
SocketResult Listen(const Ip& ip, uint16_t port);
// Accepts a connection without waiting, and stores its remote address in `peer` if that is given.
// The error is EAGAIN if no connection is pending.
SocketResult Accept(int listener, SocketAddress* peer = nullptr);
// Opens a connection. The error is ETIMEDOUT if the deadline passes first. `scope` is the index of
// the interface through which to reach a link-local IPv6 address.
SocketResult Connect(const Ip& ip, uint16_t port, const Deadline& deadline, uint32_t scope = 0);
// These are the two halves of Connect(), for a caller that must not wait. Call the second once the
// socket is ready for writing. It returns zero or an errno value.
SocketResult StartConnect(const Ip& ip, uint16_t port, uint32_t scope = 0);
int FinishConnect(int fd);

// Returns the addresses of `host`, with IPv4 first. Nothing is cached. An error's message is the
// resolver's reason.
absl::StatusOr<std::vector<Ip>> Resolve(const std::string& host, const Deadline& deadline);
// Is like Resolve(), but keeps the order in which other programs get the addresses.
absl::StatusOr<std::vector<Ip>> ResolveInOrder(const std::string& host, const Deadline& deadline);

// Waits for one of poll()'s `events` on `fd`. Returns false if the deadline passes first.
bool AwaitReady(int fd, int16_t events, const Deadline& deadline);
// Sends all of `bytes`. Returns false if the connection fails or the deadline passes first.
bool SendAll(int fd, absl::string_view bytes, const Deadline& deadline);
// Reads until it has `count` bytes, the connection ends or the deadline passes, and returns what it
// has.
std::string ReceiveUpTo(int fd, size_t count, const Deadline& deadline);

// Returns the local address that a connection to `destination` would use, or nullopt if there is no
// route. It sends nothing.
std::optional<Ip> SourceFor(const Ip& destination);

SocketAddress LocalAddress(int fd);
inline Ip LocalIp(int fd) { return LocalAddress(fd).ip; }
inline uint16_t LocalPort(int fd) { return LocalAddress(fd).port; }
// Returns the address of the other end, or nullopt unless `fd` is a connected socket.
std::optional<SocketAddress> PeerAddress(int fd);

}  // namespace muster
