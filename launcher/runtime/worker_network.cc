#include "launcher/runtime/worker_network.h"

#include <algorithm>
#include <atomic>
#include <future>

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/host_identity.h"
#include "base/identify_listener.h"
#include "base/message_text.h"
#include "base/network_interfaces.h"
#include "base/this_host.h"
#include "base/time.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kMasterDialTimeout = absl::Seconds(5);
constexpr absl::Duration kNameTimeout = absl::Seconds(1);

// Returns what is wrong with one of the leader's addresses, or the empty string if it works.
std::string TryAddress(const FindLeader& search, const Endpoint& endpoint,
                       const Deadline& deadline) {
  const std::optional<Ip> ip = Ip::Parse(endpoint.host);
  if (!ip) return "it is not an IP address";
  if (!search.needs_worker_store) {
    const int error = Connect(*ip, endpoint.port, deadline).error;
    return error == 0 ? "" : ErrnoText(error);
  }
  const Identity identity = Identify(*ip, endpoint.port, deadline);
  if (identity.IsStore(search.leader.store_identity())) return "";
  const bool connected = identity.kind != Identity::Kind::kGone;
  return absl::StrCat(connected ? "something else answers: " : "", identity.description);
}

// Returns the leader's addresses in the order of preference. Unless the user has chosen one, those
// on the network over which this node reaches the store come first, since all nodes are on that.
std::vector<std::string> OrderAddresses(const FindLeader& search) {
  std::vector<std::string> addresses(search.leader.addresses().begin(),
                                     search.leader.addresses().end());
  const std::optional<Ip> local = Ip::Parse(search.local_address);
  if (!local || search.leader.has_chosen_address()) return addresses;
  std::stable_partition(addresses.begin(), addresses.end(), [&local](const std::string& address) {
    return SourceFor(Ip::Parse(address).value_or(Ip::Loopback())) == local;
  });
  return addresses;
}

// Returns a sign that the leader, which cannot be reached, is behind NAT, or the empty string.
std::string FindSignOfNat(const FindLeader& search) {
  const v1::LeaderInfo& leader = search.leader;
  std::vector<Ip> store;
  const Deadline deadline = {Now() + kNameTimeout};
  for (const Endpoint& listed :
       Endpoint::ParseList(search.store_address).value_or(std::vector<Endpoint>())) {
    std::ranges::copy(Resolve(listed.host, deadline).value_or(std::vector<Ip>()),
                      std::back_inserter(store));
  }
  const auto is_leaders = [&leader](const Ip& ip) {
    return std::ranges::count(leader.addresses(), ip.ToString()) > 0;
  };
  // A proxy in front of the store calls it from the address at which the nodes call the proxy.
  if (const std::optional<Ip> outer = Ip::Parse(leader.outer_address());
      outer && (is_leaders(*outer) || std::ranges::count(store, *outer) == 0)) {
    return absl::StrCat("it is known as ", outer->ToString());
  }
  if (leader.hosts_store() && !store.empty() && !store.front().is_loopback() &&
      std::ranges::none_of(store, is_leaders)) {
    return absl::StrCat("its store answers at ", store.front().ToString());
  }
  return "";
}

// Returns the address of this host that is on the way to `master_address`.
std::optional<Ip> SourceForMaster(const std::string& master_address) {
  const auto ips = Resolve(master_address, {Now() + kNameTimeout});
  if (!ips.ok()) return std::nullopt;
  if (!ips->front().is_loopback()) return SourceFor(ips->front());
  // A name that leads to loopback is this host's own, which other hosts know by another address.
  const std::vector<Interface> interfaces = Interfaces();
  if (Ip::Parse(master_address) || interfaces.empty()) return std::nullopt;
  return interfaces.front().ip;
}

}  // namespace

absl::StatusOr<std::string> FindLeaderAddress(const FindLeader& search,
                                              const std::function<bool()>& cancelled) {
  const v1::LeaderInfo& leader = search.leader;
  const auto port =
      static_cast<uint16_t>(search.needs_worker_store ? leader.master_port() : leader.peer_port());
  std::atomic<bool> found = false;
  const Deadline deadline = {Now() + kMasterDialTimeout, [&] { return found || cancelled(); }};
  std::vector<std::future<std::string>> tries;
  const std::vector<std::string> addresses = OrderAddresses(search);
  tries.reserve(addresses.size());
  for (const std::string& address : addresses) {
    tries.push_back(std::async(std::launch::async, TryAddress, std::cref(search),
                               Endpoint{address, port}, std::cref(deadline)));
  }
  Error error =
      Failure(absl::StrCat(HostName(), " cannot reach rank 0's host, ", Printable(leader.host())));
  for (size_t i = 0; i < addresses.size(); ++i) {
    const std::string problem = tries[i].get();
    found = problem.empty();
    if (found) return addresses[i];
    error.Note(Printable(absl::StrCat(Endpoint{addresses[i], port}.ToString(), ": ", problem)));
  }
  if (addresses.empty()) error.Note("it has no address but loopback");
  const std::string sign = cancelled() ? "" : FindSignOfNat(search);
  if (sign.empty())
    return error.Hint("allow all TCP between the nodes, or give rank 0's host a --local-addr");
  return error
      .Note(absl::StrCat("that host seems to be behind NAT: ", sign,
                         ", which none of its interfaces has"))
      .Hint(absl::StrCat(kNatHint, "; if they have that already, allow all TCP between them"));
}

std::optional<std::string> ChooseGlooInterface(const std::string& master_address) {
  if (Env("GLOO_SOCKET_IFNAME")) return std::nullopt;
  const std::vector<Interface> all = AllInterfaces();
  const auto source = std::ranges::find(all, SourceForMaster(master_address), &Interface::ip);
  if (source == all.end()) return std::nullopt;
  const auto is_on_link = [links = SubnetsOnLink(*source), &source](const Ip& ip) {
    return ip.is_v4() == source->ip.is_v4() && AnyContains(links, ip);
  };
  // gloo takes the first of the name's addresses that this host has.
  const std::vector<Ip> named =
      ResolveInOrder(HostName(), {Now() + kNameTimeout}).value_or(std::vector<Ip>());
  const auto by_name = std::ranges::find_if(named, IsOwnAddress);
  if (by_name != named.end() && is_on_link(*by_name)) return std::nullopt;

  // Given an interface, it takes that interface's first address.
  const Interface& first = *std::ranges::find(all, source->name, &Interface::name);
  if (first.ip.is_loopback()) return std::nullopt;
  PrintInfo(absl::StrCat(
      "setting GLOO_SOCKET_IFNAME=", Printable(first.name), ", since the name ", Quoted(HostName()),
      named.empty() ? " does not resolve"
                    : " resolves to " + (by_name != named.end() ? *by_name : named[0]).ToString(),
      ", while this node meets the others at ", source->ip.ToString()));
  if (!is_on_link(first.ip)) {
    PrintWarning(
        Failure(absl::StrCat("gloo will use ", first.ip.ToString(), ", the first address of ",
                             Printable(first.name), ", and not ", source->ip.ToString()))
            .Hint(absl::StrCat("if gloo cannot connect, add the line `", source->ip.ToString(), " ",
                               HostName(), "` to /etc/hosts, in place of any other for that name"))
            .Text());
  }
  return first.name;
}

}  // namespace muster::launcher
