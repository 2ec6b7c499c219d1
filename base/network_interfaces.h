// Lists this host's network interfaces and their addresses, without sending a packet.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "base/address.h"

namespace muster {

// One address of a network interface.
struct Interface {
  std::string name;
  Ip ip;
  // The subnet that is directly reachable through it.
  Subnet link = Subnet(ip);
};

// Returns every address of every interface that is up, in the kernel's order.
std::vector<Interface> AllInterfaces();

// Returns the addresses at which other hosts might reach this one, most likely first. Container
// bridges come last; apart from that, IPv4 comes before IPv6, and then the default route's
// interface comes first. Loopback and link-local addresses are left out.
std::vector<Interface> Interfaces();

// Returns whether `ip` is one of this host's addresses. All loopback addresses are.
bool IsOwnAddress(const Ip& ip);

// Returns the subnets around `interface`'s address that are reached without a router. DHCPv6 and
// some clouds give an address no netmask, and announce its subnet as a route instead.
std::vector<Subnet> SubnetsOnLink(const Interface& interface);

// Returns whether `name` is one that container runtimes give their interfaces, such as docker0.
bool IsContainerBridge(absl::string_view name);

}  // namespace muster
