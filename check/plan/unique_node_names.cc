#include "check/plan/unique_node_names.h"

#include <algorithm>
#include <functional>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "base/network_interfaces.h"
#include "check/common/findings.h"
#include "check/plan/node_differences.h"

namespace muster::check {
namespace {

// Returns whether `name_of` gives different names to those of `nodes` that are on different hosts.
// Nodes that run side by side on one host may share a name.
bool AreDistinct(const std::vector<Inventory>& inventories, const std::vector<int>& nodes,
                 const std::function<std::string(const Node&)>& name_of) {
  std::map<std::string, std::string> networks;
  return std::all_of(nodes.begin(), nodes.end(), [&](int node) {
    const Inventory& inventory = inventories[static_cast<size_t>(node)];
    const std::string name = absl::AsciiStrToLower(name_of(inventory.node()));
    return networks.emplace(name, inventory.network()).first->second == inventory.network();
  });
}

// Names each of `nodes` by an address that none of the others has, or else by its node rank.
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

}  // namespace

void AssignUniqueNames(const std::vector<Inventory>& inventories, Report& report) {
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

}  // namespace muster::check
