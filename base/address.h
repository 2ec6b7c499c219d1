// Network addresses, both as users type them and as sockets take them.
//
// These are plain values and nothing here does I/O, so any thread may use its own copy.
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

  // Parses "host", "host:port", "[::1]:port", "::1", ":port" or "port", or one of these as a URL
  // such as "tcp://host:port/". A missing host means 127.0.0.1.
  static absl::StatusOr<Endpoint> Parse(absl::string_view text,
                                        uint16_t default_port = kDefaultPort);
  // Parses one or more of those with commas between them, and drops any that is repeated.
  static absl::StatusOr<std::vector<Endpoint>> ParseList(absl::string_view text,
                                                         uint16_t default_port = kDefaultPort);
  // Returns "host:port", with an IPv6 address in brackets.
  std::string ToString() const;

  bool operator==(const Endpoint&) const = default;
};

// Returns the endpoints as a list that ParseList() takes.
std::string JoinEndpoints(const std::vector<Endpoint>& endpoints);

// An IPv4 or IPv6 address. An IPv4-mapped address, such as ::ffff:10.0.0.5, counts as IPv4.
class Ip {
 public:
  // Makes the wildcard address, "::".
  Ip() = default;
  // Returns 127.0.0.1.
  static Ip Loopback();
  // Both return nullopt for anything that is not an IP address.
  static std::optional<Ip> Parse(absl::string_view text);
  static std::optional<Ip> FromSockaddr(const sockaddr* address);

  bool is_v4() const;
  bool is_loopback() const;
  bool is_wildcard() const;
  bool is_link_local() const;
  // Returns whether the first `bits` bits equal those of `other`. Bits are counted in the 128-bit
  // form, in which an IPv4 address starts at bit 96.
  bool SharesPrefix(const Ip& other, int bits) const;

  std::string ToString() const;
  // Writes this address and `port` into `storage`, and returns the number of bytes used.
  socklen_t ToSockaddr(uint16_t port, sockaddr_storage& storage) const;

  auto operator<=>(const Ip&) const = default;

 private:
  friend class Subnet;

  std::array<uint8_t, 16> bytes_{};
};

// A range of addresses, such as 10.0.0.0/8.
class Subnet {
 public:
  // Parses CIDR notation. An address without a prefix length is a range of that address alone.
  static absl::StatusOr<Subnet> Parse(absl::string_view text);
  explicit Subnet(const Ip& ip) : base_(ip) {}
  Subnet(const Ip& ip, const Ip& netmask);

  bool Contains(const Ip& ip) const { return base_.SharesPrefix(ip, bits_); }

 private:
  Ip base_;
  int bits_ = 128;
};

bool AnyContains(const std::vector<Subnet>& subnets, const Ip& ip);

// Returns whether `ip` is in one of the private ranges, which are not routed on the internet.
bool IsPrivate(const Ip& ip);

// The IP address and port of one end of a connection.
struct SocketAddress {
  static std::optional<SocketAddress> FromSockaddr(const sockaddr_storage& address);

  auto operator<=>(const SocketAddress&) const = default;

  Ip ip;
  uint16_t port = 0;
};

}  // namespace muster
