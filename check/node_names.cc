#include "check/node_names.h"

#include <algorithm>
#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/host_list.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/time.h"
#include "check/differences.h"
#include "check/findings.h"

namespace muster::check {
namespace {

constexpr absl::Duration kLookupTime = absl::Seconds(10);

// Whether `name_of` gives each of `nodes` a name that no other has. Checks that run side by side on
// one host may share theirs.
bool AreDistinct(const std::vector<Inventory>& inventories, const std::vector<int>& nodes,
                 const std::function<std::string(const Node&)>& name_of) {
  std::map<std::string, std::string> networks;
  return std::all_of(nodes.begin(), nodes.end(), [&](int node) {
    const Inventory& inventory = inventories[static_cast<size_t>(node)];
    const std::string name = absl::AsciiStrToLower(name_of(inventory.node()));
    return networks.emplace(name, inventory.network()).first->second == inventory.network();
  });
}

void NameByAddress(const std::vector<int>& nodes, Report& report) {
  const std::string shared = report.nodes(nodes[0]).list_name();
  std::map<std::string, int> holders;
  for (const int node : nodes) {
    for (const Interface& interface : report.nodes(node).interfaces())
      ++holders[interface.address()];
  }
  for (const int index : nodes) {
    Node& node = *report.mutable_nodes(index);
    const auto own = std::find_if(node.interfaces().begin(), node.interfaces().end(),
                                  [&](const Interface& i) { return holders[i.address()] == 1; });
    node.set_host(own != node.interfaces().end() ? own->address()
                                                 : absl::StrCat(shared, "#", index));
    node.set_list_name(node.host());
  }
  AddWarning(report, nodes,
             Failure(absl::StrCat("these are all called ", Quoted(shared),
                                  ", so this report names them by address"))
                 .Hint("give each a host name of its own, since logs and schedulers go by it"));
}

std::set<Ip> OwnAddresses() {
  std::set<Ip> addresses;
  for (const muster::Interface& interface : Interfaces()) addresses.insert(interface.ip);
  return addresses;
}

std::string FindOwnEntry(const std::vector<std::string>& hosts, const Inventory& mine) {
  const std::string& name = mine.node().host();
  for (const std::string& own : {name, mine.scheduler_name()}) {
    for (const std::string& host : hosts) {
      if (absl::EqualsIgnoreCase(host, own)) return host;
    }
  }
  std::vector<std::string> namesakes;
  for (const std::string& host : hosts) {
    if (absl::EqualsIgnoreCase(ShortHostName(host), ShortHostName(name))) namesakes.push_back(host);
  }
  if (namesakes.size() == 1) return namesakes[0];

  const std::set<Ip> addresses = OwnAddresses();
  const Deadline deadline = {Now() + kLookupTime};
  // Every node could take `localhost` for itself, so that is the last choice.
  std::string loopback;
  for (const std::string& host : namesakes.empty() ? hosts : namesakes) {
    if (deadline.Passed() && !Ip::Parse(host)) continue;
    for (const Ip& ip : Resolve(host, deadline).value_or(std::vector<Ip>())) {
      if (addresses.contains(ip)) return host;
      if (ip.is_loopback() && loopback.empty()) loopback = host;
    }
  }
  return loopback;
}

}  // namespace

Inventory Identify(const std::vector<std::string>& hosts) {
  Inventory mine;
  mine.mutable_node()->set_host(HostName());
  mine.set_network(NetworkIdentity());
  mine.set_scheduler_name(Printable(Env("SLURMD_NODENAME").value_or("")));
  if (const std::string entry = FindOwnEntry(hosts, mine); !entry.empty())
    mine.add_listed_as(entry);
  // The list may give this node by its address as well.
  const std::set<Ip> addresses = OwnAddresses();
  for (const std::string& host : hosts) {
    if (addresses.contains(Ip::Parse(host).value_or(Ip()))) mine.add_listed_as(host);
  }
  return mine;
}

void NameNodesDistinctly(const std::vector<Inventory>& inventories, Report& report) {
  const auto short_name = [](const Node& node) { return std::string(ShortHostName(node.host())); };
  NodesByValue by_name;
  for (int index = 0; index < report.nodes_size(); ++index) {
    if (!inventories[static_cast<size_t>(index)].has_node()) continue;
    Node& node = *report.mutable_nodes(index);
    const std::string& scheduler_name = inventories[static_cast<size_t>(index)].scheduler_name();
    node.set_list_name(scheduler_name.empty() ? short_name(node) : scheduler_name);
    if (!scheduler_name.empty()) node.set_host(scheduler_name);
    by_name[absl::AsciiStrToLower(node.list_name())].push_back(index);
  }
  for (const auto& [name, nodes] : by_name) {
    if (AreDistinct(inventories, nodes, [](const Node&) { return ""; })) continue;
    // mpirun can pass one node's SLURMD_NODENAME on to all, and hosts can differ in domain alone.
    if (!AreDistinct(inventories, nodes, &Node::host)) {
      NameByAddress(nodes, report);
      continue;
    }
    const bool short_will_do = AreDistinct(inventories, nodes, short_name);
    for (const int index : nodes) {
      const Node& own = inventories[static_cast<size_t>(index)].node();
      report.mutable_nodes(index)->set_host(own.host());
      report.mutable_nodes(index)->set_list_name(short_will_do ? short_name(own) : own.host());
    }
  }
}

void FindAbsentHosts(const std::vector<Inventory>& inventories,
                     const std::vector<std::string>& hosts, bool hosts_required, int needed,
                     Report& report) {
  const int came = report.nodes_size();
  if (came >= needed && !hosts_required) return;
  std::set<std::string> claimed;
  // These vanished before they could say which entry is theirs.
  std::set<std::string> vanished;
  std::vector<int> unexpected;
  for (int node = 0; node < came; ++node) {
    const Inventory& inventory = inventories[static_cast<size_t>(node)];
    if (!inventory.has_node()) {
      vanished.insert(absl::AsciiStrToLower(ShortHostName(report.nodes(node).host())));
    } else if (!inventory.listed_as().empty()) {
      for (const std::string& entry : inventory.listed_as())
        claimed.insert(absl::AsciiStrToLower(entry));
    } else if (!hosts.empty()) {
      unexpected.push_back(node);
    }
  }
  std::vector<std::string> absent;
  for (const std::string& host : hosts) {
    const std::string name = absl::AsciiStrToLower(host);
    if (!claimed.contains(name) && !vanished.contains(std::string(ShortHostName(name))))
      absent.push_back(host);
  }
  if (absent.empty() && came >= needed) {
    if (!unexpected.empty()) AddWarning(report, unexpected, Failure("not among --hosts"));
    return;
  }
  const std::string who =
      absent.empty() ? absl::StrCat(needed - came, " of ", needed, " nodes") : FoldHosts(absent);
  Error error = Failure(who + ": never came");
  error.Hint(absl::StrCat("check that the command was started there, with this store and job",
                          hosts.empty() ? "; with --hosts, absent nodes are named" : ""));
  if (absent.empty() && !hosts.empty())
    error.Note("every listed host came, so the list names one twice or is shorter than --nnodes");
  if (!unexpected.empty()) {
    error.Note(absl::StrCat(NameNodes(report, unexpected), " came, but ",
                            unexpected.size() == 1 ? "was" : "were", " not expected"));
    error.Hint(error.hint() + "; list each node by its host name or by one of its addresses");
  }
  AddFinding(report, MISSING, {}, error).mutable_hosts()->Assign(absent.begin(), absent.end());
}

}  // namespace muster::check
