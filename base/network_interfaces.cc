#include "base/network_interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <tuple>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/file_io.h"

namespace muster {
namespace {

std::string DefaultRouteInterface() {
  const std::string table = ReadFile("/proc/net/route").value_or("");
  for (const absl::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<absl::string_view> fields = absl::StrSplit(line, '\t');
    if (fields.size() > 1 && fields[1] == "00000000") return std::string(fields[0]);
  }
  return "";
}

// Returns the address that a table in /proc/net writes as `hex`.
std::optional<Ip> IpFromHex(absl::string_view hex) {
  if (uint32_t word = 0; hex.size() == 8 && absl::SimpleHexAtoi(hex, &word)) {
    const sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = 0, .sin_addr = {word}, .sin_zero = {}};
    return Ip::FromSockaddr(reinterpret_cast<const sockaddr*>(&address));
  }
  const std::vector<absl::string_view> groups = absl::StrSplit(hex, absl::ByLength(4));
  return Ip::Parse(absl::StrJoin(groups, ":"));
}

// Returns the subnet of one line of /proc/net/route or /proc/net/ipv6_route, if that is a route
// through `interface` with no gateway. A tunnel has such routes for the whole internet, so those
// that are wider than any link are left out.
std::optional<Subnet> ParseLinkRoute(absl::string_view line, const Interface& interface) {
  constexpr int kBitsMinV4 = 16;
  constexpr int kBitsMinV6 = 48;
  const bool is_v4 = interface.ip.is_v4();
  const std::vector<absl::string_view> fields =
      absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
  uint32_t mask = 0;
  if (fields.size() < 10 || fields[is_v4 ? 0 : 9] != interface.name ||
      fields[is_v4 ? 2 : 4].find_first_not_of('0') != absl::string_view::npos ||
      !absl::SimpleHexAtoi(fields[is_v4 ? 7 : 1], &mask)) {
    return std::nullopt;
  }
  const int bits = is_v4 ? std::popcount(mask) : static_cast<int>(mask);
  const std::optional<Ip> base = IpFromHex(fields[is_v4 ? 1 : 0]);
  if (!base || bits < (is_v4 ? kBitsMinV4 : kBitsMinV6)) return std::nullopt;
  const absl::StatusOr<Subnet> subnet = Subnet::Parse(absl::StrCat(base->ToString(), "/", bits));
  return subnet.ok() ? std::optional(*subnet) : std::nullopt;
}

}  // namespace

std::vector<Interface> AllInterfaces() {
  std::vector<Interface> interfaces;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return interfaces;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<Ip> ip = Ip::FromSockaddr(entry->ifa_addr);
    if (!ip || (entry->ifa_flags & IFF_UP) == 0) continue;
    const std::optional<Ip> mask = Ip::FromSockaddr(entry->ifa_netmask);
    interfaces.push_back({entry->ifa_name, *ip, mask ? Subnet(*ip, *mask) : Subnet(*ip)});
  }
  freeifaddrs(list);
  return interfaces;
}

std::vector<Interface> Interfaces() {
  std::vector<Interface> interfaces = AllInterfaces();
  std::erase_if(interfaces, [](const Interface& interface) {
    return interface.ip.is_loopback() || interface.ip.is_link_local();
  });
  const auto sort_key = [preferred = DefaultRouteInterface()](const Interface& interface) {
    return std::tuple(IsContainerBridge(interface.name), !interface.ip.is_v4(),
                      interface.name != preferred);
  };
  std::stable_sort(
      interfaces.begin(), interfaces.end(),
      [&sort_key](const Interface& a, const Interface& b) { return sort_key(a) < sort_key(b); });
  return interfaces;
}

bool IsOwnAddress(const Ip& ip) {
  return ip.is_loopback() || std::ranges::count(AllInterfaces(), ip, &Interface::ip) > 0;
}

std::vector<Subnet> SubnetsOnLink(const Interface& interface) {
  std::vector<Subnet> subnets = {interface.link};
  const std::string table =
      ReadFile(interface.ip.is_v4() ? "/proc/net/route" : "/proc/net/ipv6_route").value_or("");
  for (const absl::string_view line : absl::StrSplit(table, '\n')) {
    const std::optional<Subnet> subnet = ParseLinkRoute(line, interface);
    if (subnet && subnet->Contains(interface.ip)) subnets.push_back(*subnet);
  }
  return subnets;
}

bool IsContainerBridge(absl::string_view name) {
  constexpr std::array<absl::string_view, 7> kPrefixes = {"docker", "br-",    "virbr", "cni",
                                                          "lxc",    "podman", "kube-"};
  return std::any_of(kPrefixes.begin(), kPrefixes.end(),
                     [name](absl::string_view prefix) { return absl::StartsWith(name, prefix); });
}

}  // namespace muster
