#include "base/address.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/message_text.h"

namespace muster {
namespace {

constexpr std::array<uint8_t, 12> kV4Prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr size_t kV4 = kV4Prefix.size();
constexpr size_t kNpos = absl::string_view::npos;

bool IsHost(absl::string_view host) {
  if (Ip::Parse(host)) return true;
  // The resolver would read "10.0.5" as 10.0.0.5, which is never what was meant.
  if (host.find_first_not_of("0123456789.") == kNpos || host.size() > kNameBytesMax) return false;
  return std::all_of(host.begin(), host.end(), [](char c) {
    return absl::ascii_isalnum(static_cast<unsigned char>(c)) || c == '.' || c == '-' || c == '_';
  });
}

}  // namespace

absl::StatusOr<Endpoint> Endpoint::Parse(absl::string_view text, uint16_t default_port) {
  const auto malformed = [text](std::string why) {
    return UsageError(absl::StrCat(Quoted(text), " is not an address"))
        .Note(std::move(why))
        .Hint("write it like 10.0.0.5, node-1:29400 or [fd00::5]:29400");
  };
  if (absl::StrContains(text, "MUSTER_TOKEN")) {
    return UsageError("the address has MUSTER_TOKEN in it")
        .Hint("paste the line that `muster serve` printed without adding quotes");
  }
  absl::string_view host = absl::StripAsciiWhitespace(text);
  for (const absl::string_view scheme : {"muster://", "tcp://", "grpc://", "http://"}) {
    if (absl::StartsWithIgnoreCase(host, scheme)) host.remove_prefix(scheme.size());
  }
  absl::ConsumeSuffix(&host, "/");
  if (host.empty()) return malformed("it is empty");

  std::optional<absl::string_view> port;
  if (host.find_first_not_of("0123456789") == kNpos) {
    port = std::exchange(host, "");
  } else if (const size_t colon = host.rfind(':');
             colon != kNpos && !absl::EndsWith(host, "]") && !Ip::Parse(host)) {
    port = host.substr(colon + 1);
    host = host.substr(0, colon);
  }
  if (absl::StartsWith(host, "[") && absl::EndsWith(host, "]")) {
    host = host.substr(1, host.size() - 2);
  }
  if (host.empty()) host = "127.0.0.1";
  if (absl::StrContains(host, ',')) {
    return malformed("it is a list, as only --addr and MUSTER_ADDR may be");
  }
  if (!IsHost(host)) {
    return malformed(absl::StrCat(Quoted(host), " is neither a host name nor an IP address"));
  }
  uint32_t number = default_port;
  if (port && (!absl::SimpleAtoi(*port, &number) || number > UINT16_MAX)) {
    return malformed(absl::StrCat("the port must be a number up to 65535, not ", Quoted(*port)));
  }
  return Endpoint{std::string(host), static_cast<uint16_t>(number)};
}

std::string Endpoint::ToString() const {
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

absl::StatusOr<std::vector<Endpoint>> Endpoint::ParseList(absl::string_view text,
                                                          uint16_t default_port) {
  const std::vector<absl::string_view> items = absl::StrSplit(text, ',');
  if (items.size() > kListedStoresMax) {
    return UsageError(absl::StrCat("a list may have up to ", kListedStoresMax, " addresses"));
  }
  std::vector<Endpoint> endpoints;
  for (const absl::string_view item : items) {
    // An empty item most likely comes from an unset shell variable, and a lone number from "a:1,2".
    // Either would otherwise mean this host.
    if (items.size() > 1 && item.find_first_not_of(" \t\r\n:0123456789") == kNpos &&
        !Ip::Parse(absl::StripAsciiWhitespace(item))) {
      return UsageError(absl::StrCat("an address in the list ", Quoted(text), " has no host"))
          .Hint("write it like node-1,node-2 or 10.0.0.5:29400,10.0.0.6:29400");
    }
    MUSTER_ASSIGN_OR_RETURN(Endpoint endpoint, Parse(item, default_port));
    if (std::ranges::count(endpoints, endpoint) == 0) endpoints.push_back(std::move(endpoint));
  }
  return endpoints;
}

std::string JoinEndpoints(const std::vector<Endpoint>& endpoints) {
  return absl::StrJoin(endpoints, ",",
                       [](std::string* out, const Endpoint& each) { *out += each.ToString(); });
}

Ip Ip::Loopback() { return Parse("127.0.0.1").value_or(Ip()); }

std::optional<Ip> Ip::Parse(absl::string_view text) {
  if (absl::StrContains(text, '\0')) return std::nullopt;
  const std::string terminated(text);
  Ip ip;
  if (inet_pton(AF_INET6, terminated.c_str(), ip.bytes_.data()) == 1) return ip;
  std::copy(kV4Prefix.begin(), kV4Prefix.end(), ip.bytes_.begin());
  if (inet_pton(AF_INET, terminated.c_str(), &ip.bytes_[kV4]) == 1) return ip;
  return std::nullopt;
}

std::optional<Ip> Ip::FromSockaddr(const sockaddr* address) {
  Ip ip;
  if (address != nullptr && address->sa_family == AF_INET) {
    std::copy(kV4Prefix.begin(), kV4Prefix.end(), ip.bytes_.begin());
    std::memcpy(&ip.bytes_[kV4], &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, 4);
    return ip;
  }
  if (address != nullptr && address->sa_family == AF_INET6) {
    std::memcpy(ip.bytes_.data(), &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, 16);
    return ip;
  }
  return std::nullopt;
}

bool Ip::is_v4() const { return std::equal(kV4Prefix.begin(), kV4Prefix.end(), bytes_.begin()); }

bool Ip::is_loopback() const {
  return is_v4() ? bytes_[kV4] == 127 : SharesPrefix(Ip(), 120) && bytes_.back() == 1;
}

bool Ip::is_wildcard() const {
  return std::all_of(bytes_.begin() + (is_v4() ? kV4 : 0), bytes_.end(),
                     [](uint8_t byte) { return byte == 0; });
}

bool Ip::is_link_local() const {
  return is_v4() ? bytes_[kV4] == 169 && bytes_[kV4 + 1] == 254
                 : bytes_[0] == 0xfe && (bytes_[1] & 0xc0U) == 0x80;
}

bool Ip::SharesPrefix(const Ip& other, int bits) const {
  for (size_t i = 0; bits > 0; ++i, bits -= 8) {
    const int ignored = std::max(8 - bits, 0);
    if ((bytes_[i] >> ignored) != (other.bytes_[i] >> ignored)) return false;
  }
  return true;
}

std::string Ip::ToString() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(is_v4() ? AF_INET : AF_INET6, &bytes_[is_v4() ? kV4 : 0], text.data(), text.size());
  return text.data();
}

socklen_t Ip::ToSockaddr(uint16_t port, sockaddr_storage& storage) const {
  storage = {};
  if (is_v4()) {
    auto& v4 = reinterpret_cast<sockaddr_in&>(storage);
    v4.sin_family = AF_INET;
    v4.sin_port = htons(port);
    std::memcpy(&v4.sin_addr, &bytes_[kV4], 4);
    return sizeof v4;
  }
  auto& v6 = reinterpret_cast<sockaddr_in6&>(storage);
  v6.sin6_family = AF_INET6;
  v6.sin6_port = htons(port);
  std::memcpy(&v6.sin6_addr, bytes_.data(), 16);
  return sizeof v6;
}

absl::StatusOr<Subnet> Subnet::Parse(absl::string_view text) {
  const std::vector<absl::string_view> parts =
      absl::StrSplit(absl::StripAsciiWhitespace(text), absl::MaxSplits('/', 1));
  const std::optional<Ip> base = Ip::Parse(parts[0]);
  const int width = absl::StrContains(parts[0], ':') ? 128 : 32;
  int bits = width;
  if (!base || (parts.size() == 2 && !absl::SimpleAtoi(parts[1], &bits)) || bits < 0 ||
      bits > width) {
    return UsageError(absl::StrCat(Quoted(text), " is not a range of addresses"))
        .Hint("write it like 203.0.113.0/24, 2001:db8::/32 or 203.0.113.7");
  }
  Subnet subnet(*base);
  subnet.bits_ = 128 - width + bits;
  return subnet;
}

Subnet::Subnet(const Ip& ip, const Ip& netmask) : base_(ip), bits_(ip.is_v4() ? 8 * kV4 : 0) {
  for (size_t i = ip.is_v4() ? kV4 : 0; i < netmask.bytes_.size(); ++i) {
    bits_ += std::popcount(netmask.bytes_[i]);
  }
}

bool AnyContains(const std::vector<Subnet>& subnets, const Ip& ip) {
  return std::any_of(subnets.begin(), subnets.end(),
                     [&ip](const Subnet& subnet) { return subnet.Contains(ip); });
}

bool IsPrivate(const Ip& ip) {
  static const auto& subnets =
      *new std::vector<Subnet>{*Subnet::Parse("10.0.0.0/8"), *Subnet::Parse("172.16.0.0/12"),
                               *Subnet::Parse("192.168.0.0/16"), *Subnet::Parse("100.64.0.0/10"),
                               *Subnet::Parse("fc00::/7")};
  return AnyContains(subnets, ip);
}

std::optional<SocketAddress> SocketAddress::FromSockaddr(const sockaddr_storage& address) {
  const std::optional<Ip> ip = Ip::FromSockaddr(reinterpret_cast<const sockaddr*>(&address));
  if (!ip) return std::nullopt;
  return SocketAddress{*ip, ntohs(address.ss_family == AF_INET
                                      ? reinterpret_cast<const sockaddr_in&>(address).sin_port
                                      : reinterpret_cast<const sockaddr_in6&>(address).sin6_port)};
}

}  // namespace muster
