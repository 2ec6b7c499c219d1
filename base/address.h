// Network addresses as values: what users type, and what sockets take. Nothing here does I/O.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/limits.h"

namespace muster {

// A host, by name or by IP address, and a port.
struct Endpoint {
  std::string host;
  uint16_t port = 0;

  // Reads "host", "host:port", "[::1]:port", "::1", ":port" and "port", and the same as a URL such
  // as "tcp://host:port/". A missing host is 127.0.0.1.
  static absl::StatusOr<Endpoint> Parse(absl::string_view text,
                                        uint16_t default_port = kDefaultPort);
  std::string ToString() const;
};

// An IPv4 or IPv6 address. An IPv4 address mapped into IPv6 is that IPv4 address.
class Ip {
 public:
  // "::", the wildcard.
  Ip() = default;
  static Ip Loopback();
  static std::optional<Ip> Parse(absl::string_view text);
  static std::optional<Ip> FromSockaddr(const sockaddr* address);

  bool is_v4() const;
  bool is_loopback() const;
  bool is_wildcard() const;
  bool is_link_local() const;
  // Whether the first `bits` of the 128 equal those of `other`.
  bool SharesPrefix(const Ip& other, int bits) const;

  std::string ToString() const;
  // Fills `storage` and returns the length used.
  socklen_t ToSockaddr(uint16_t port, sockaddr_storage& storage) const;

  auto operator<=>(const Ip&) const = default;

 private:
  friend class Subnet;

  std::array<uint8_t, 16> bytes_{};
};

// A range of addresses, such as 10.0.0.0/8.
class Subnet {
 public:
  // A bare address is a range of one.
  static absl::StatusOr<Subnet> Parse(absl::string_view text);
  explicit Subnet(const Ip& ip) : base_(ip) {}
  Subnet(const Ip& ip, const Ip& netmask);

  bool Contains(const Ip& ip) const { return base_.SharesPrefix(ip, bits_); }

 private:
  Ip base_;
  int bits_ = 128;
};

bool AnyContains(const std::vector<Subnet>& subnets, const Ip& ip);

// Whether `ip` is in one of the ranges that are not routed on the internet.
bool IsPrivate(const Ip& ip);

// One end of a connection.
struct SocketAddress {
  static std::optional<SocketAddress> FromSockaddr(const sockaddr_storage& address);

  auto operator<=>(const SocketAddress&) const = default;

  Ip ip;
  uint16_t port = 0;
};

}  // namespace muster
