#include "check/probes/node_identity.h"

#include <set>

#include "absl/strings/match.h"
#include "base/environment_variables.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "base/network_interfaces.h"
#include "base/socket.h"
#include "base/this_host.h"
#include "base/time.h"

namespace muster::check {
namespace {

constexpr absl::Duration kLookupTime = absl::Seconds(10);

std::set<Ip> OwnAddresses() {
  std::set<Ip> addresses;
  for (const muster::Interface& interface : Interfaces()) addresses.insert(interface.ip);
  return addresses;
}

// Returns the entry of `hosts` that refers to this node, or an empty string. It tries the whole
// names first, then the host name without its domain, and then the addresses that entries resolve
// to.
std::string FindOwnEntry(const std::vector<std::string>& hosts, const Inventory& identity) {
  const std::string& name = identity.node().host();
  for (const std::string& own : {name, identity.scheduler_name()}) {
    for (const std::string& host : hosts) {
      if (absl::EqualsIgnoreCase(host, own)) return host;
    }
  }
  std::vector<std::string> same_short_name;
  for (const std::string& host : hosts) {
    if (absl::EqualsIgnoreCase(ShortHostName(host), ShortHostName(name)))
      same_short_name.push_back(host);
  }
  if (same_short_name.size() == 1) return same_short_name[0];

  const std::set<Ip> addresses = OwnAddresses();
  const Deadline deadline = {Now() + kLookupTime};
  // Every node could claim `localhost`, so a loopback entry is the last choice.
  std::string loopback;
  for (const std::string& host : same_short_name.empty() ? hosts : same_short_name) {
    if (deadline.Passed() && !Ip::Parse(host)) continue;
    for (const Ip& ip : Resolve(host, deadline).value_or(std::vector<Ip>())) {
      if (addresses.contains(ip)) return host;
      if (ip.is_loopback() && loopback.empty()) loopback = host;
    }
  }
  return loopback;
}

}  // namespace

Inventory IdentifyThisNode(const std::vector<std::string>& hosts) {
  Inventory identity;
  identity.mutable_node()->set_host(HostName());
  identity.set_network(NetworkIdentity());
  identity.set_scheduler_name(Printable(Env("SLURMD_NODENAME").value_or("")));
  if (const std::string entry = FindOwnEntry(hosts, identity); !entry.empty())
    identity.add_listed_as(entry);
  // The list may give this node by its address as well.
  const std::set<Ip> addresses = OwnAddresses();
  for (const std::string& host : hosts) {
    if (addresses.contains(Ip::Parse(host).value_or(Ip()))) identity.add_listed_as(host);
  }
  return identity;
}

}  // namespace muster::check
