#include "check/probes/node_identity.h"

#include "base/host_identity.h"
#include "base/network_interfaces.h"
#include "base/socket.h"
#include "base/this_host.h"
#include "base/time.h"

namespace muster::check {
namespace {

constexpr absl::Duration kLookupTime = absl::Seconds(2);

}  // namespace

Inventory IdentifyThisNode(const std::vector<std::string>& listed_as,
                           const std::vector<std::string>& known_addresses,
                           const std::string& store_address) {
  Inventory identity;
  identity.mutable_node()->set_host(HostName());
  identity.set_network(NetworkIdentity());
  identity.set_scheduler_name(GivenNodeName());
  identity.mutable_listed_as()->Assign(listed_as.begin(), listed_as.end());
  for (const std::string& address : known_addresses) {
    if (!IsOwnAddress(Ip::Parse(address).value_or(Ip::Loopback())))
      identity.set_outer_address(address);
  }
  const std::string store_host = Endpoint::Parse(store_address).value_or(Endpoint()).host;
  if (const auto ips = Resolve(store_host, {Now() + kLookupTime}); ips.ok()) {
    const Ip& store = ips->front();
    identity.set_store_address((IsOwnAddress(store) ? Ip::Loopback() : store).ToString());
  }
  return identity;
}

}  // namespace muster::check
