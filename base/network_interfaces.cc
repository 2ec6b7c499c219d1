#include "base/network_interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>

#include "absl/strings/match.h"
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

bool IsContainerBridge(absl::string_view name) {
  constexpr std::array<absl::string_view, 7> kPrefixes = {"docker", "br-",    "virbr", "cni",
                                                          "lxc",    "podman", "kube-"};
  return std::any_of(kPrefixes.begin(), kPrefixes.end(),
                     [name](absl::string_view prefix) { return absl::StartsWith(name, prefix); });
}

}  // namespace muster
