#include "base/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <future>
#include <thread>

#include "absl/strings/ascii.h"
#include "base/time.h"

namespace muster {
namespace {

constexpr absl::Duration kCancelCheckInterval = absl::Milliseconds(50);

void SetOption(int fd, int level, int name, int value) {
  setsockopt(fd, level, name, &value, sizeof value);
}

SocketResult Open(const Ip& ip) {
  Fd fd(socket(ip.is_v4() ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd.valid()) return {Fd(), errno};
  SetOption(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1);  // Accepted sockets inherit it.
  // This lets a port be bound while old connections from it linger. Two listeners still cannot
  // share a port.
  SetOption(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  return {std::move(fd)};
}

absl::StatusOr<std::vector<Ip>> ResolveBlocking(const std::string& host) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    return absl::NotFoundError(absl::AsciiStrToLower(gai_strerror(error)));
  }
  std::vector<Ip> ips;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    const std::optional<Ip> ip = Ip::FromSockaddr(entry->ai_addr);
    if (ip && std::find(ips.begin(), ips.end(), *ip) == ips.end()) ips.push_back(*ip);
  }
  freeaddrinfo(found);
  if (ips.empty()) return absl::NotFoundError("it has no IP address");
  return ips;
}

}  // namespace

bool Deadline::Passed() const { return Now() >= time || (cancelled && cancelled()); }

SocketResult Listen(const Ip& ip, uint16_t port) {
  Ip local = ip;
  SocketResult result = Open(local);
  if (result.error == EAFNOSUPPORT && ip.is_wildcard()) {
    local = Ip::Parse("0.0.0.0").value_or(ip);
    result = Open(local);
  }
  if (result.error != 0) return result;
  if (!local.is_v4()) SetOption(result.fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  sockaddr_storage storage{};
  const socklen_t length = local.ToSockaddr(port, storage);
  // The kernel trims the backlog to net.core.somaxconn.
  if (bind(result.fd.get(), reinterpret_cast<sockaddr*>(&storage), length) != 0 ||
      listen(result.fd.get(), INT_MAX) != 0) {
    return {Fd(), errno};
  }
  return result;
}

SocketResult Accept(int listener, SocketAddress* peer) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  Fd fd(accept4(listener, address, &length, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!fd.valid()) return {Fd(), errno};
  if (peer != nullptr) *peer = SocketAddress::FromSockaddr(storage).value_or(SocketAddress());
  return {std::move(fd)};
}

SocketResult StartConnect(const Ip& ip, uint16_t port, uint32_t scope) {
  SocketResult result = Open(ip);
  if (result.error != 0) return result;
  sockaddr_storage storage{};
  const socklen_t length = ip.ToSockaddr(port, storage);
  if (!ip.is_v4()) reinterpret_cast<sockaddr_in6&>(storage).sin6_scope_id = scope;
  if (connect(result.fd.get(), reinterpret_cast<sockaddr*>(&storage), length) != 0 &&
      errno != EINPROGRESS) {
    return {Fd(), errno};
  }
  return result;
}

int FinishConnect(int fd) {
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size);
  // Retrying a closed local port can connect a socket to itself, which would then hold that port.
  return error == 0 && PeerAddress(fd) == LocalAddress(fd) ? ECONNREFUSED : error;
}

SocketResult Connect(const Ip& ip, uint16_t port, const Deadline& deadline, uint32_t scope) {
  SocketResult result = StartConnect(ip, port, scope);
  if (result.error != 0) return result;
  if (!AwaitReady(result.fd.get(), POLLOUT, deadline)) return {Fd(), ETIMEDOUT};
  if (const int error = FinishConnect(result.fd.get()); error != 0) return {Fd(), error};
  return result;
}

absl::StatusOr<std::vector<Ip>> Resolve(const std::string& host, const Deadline& deadline) {
  absl::StatusOr<std::vector<Ip>> ips = ResolveInOrder(host, deadline);
  if (ips.ok()) std::stable_partition(ips->begin(), ips->end(), std::mem_fn(&Ip::is_v4));
  return ips;
}

absl::StatusOr<std::vector<Ip>> ResolveInOrder(const std::string& host, const Deadline& deadline) {
  if (const std::optional<Ip> ip = Ip::Parse(host)) return std::vector<Ip>{*ip};
  // getaddrinfo() has no deadline and cannot be interrupted, so it runs on a detached thread that
  // is abandoned if the deadline passes.
  std::packaged_task<absl::StatusOr<std::vector<Ip>>()> lookup(
      [host] { return ResolveBlocking(host); });
  auto result = lookup.get_future();
  std::thread(std::move(lookup)).detach();
  while (result.wait_for(absl::ToChronoMilliseconds(kCancelCheckInterval)) !=
         std::future_status::ready) {
    if (deadline.Passed()) return absl::DeadlineExceededError("the name server does not answer");
  }
  return result.get();
}

bool AwaitReady(int fd, int16_t events, const Deadline& deadline) {
  do {
    pollfd entry = {fd, events, 0};
    const timespec slice = absl::ToTimespec(std::min(Until(deadline.time), kCancelCheckInterval));
    if (ppoll(&entry, 1, &slice, nullptr) > 0) return true;
  } while (!deadline.Passed());
  return false;
}

bool SendAll(int fd, absl::string_view bytes, const Deadline& deadline) {
  while (!bytes.empty()) {
    const ssize_t sent = send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      bytes.remove_prefix(static_cast<size_t>(sent));
    } else if ((errno != EAGAIN && errno != EINTR) || !AwaitReady(fd, POLLOUT, deadline)) {
      return false;
    }
  }
  return true;
}

std::string ReceiveUpTo(int fd, size_t count, const Deadline& deadline) {
  std::string bytes(count, '\0');
  size_t filled = 0;
  while (filled < count && AwaitReady(fd, POLLIN, deadline)) {
    const ssize_t got = recv(fd, &bytes[filled], count - filled, 0);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) break;
    if (got > 0) filled += static_cast<size_t>(got);
  }
  bytes.resize(filled);
  return bytes;
}

std::optional<Ip> SourceFor(const Ip& destination) {
  const Fd probe(socket(destination.is_v4() ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  const socklen_t length = destination.ToSockaddr(1, storage);
  if (connect(probe.get(), reinterpret_cast<sockaddr*>(&storage), length) != 0) return std::nullopt;
  return LocalIp(probe.get());
}

SocketAddress LocalAddress(int fd) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  getsockname(fd, reinterpret_cast<sockaddr*>(&storage), &length);
  return SocketAddress::FromSockaddr(storage).value_or(SocketAddress());
}

std::optional<SocketAddress> PeerAddress(int fd) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  if (getpeername(fd, reinterpret_cast<sockaddr*>(&storage), &length) != 0) return std::nullopt;
  return SocketAddress::FromSockaddr(storage);
}

}  // namespace muster
