#include "check/plan/find_nat.h"

#include <algorithm>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/host_identity.h"
#include "check/common/findings.h"
#include "check/plan/dial_targets.h"

namespace muster::check {
namespace {

constexpr size_t kNatNotesMax = 4;

// Returns the address under which each node is known, if none of its interfaces has that.
std::map<int, std::string> FindOuterAddresses(const std::vector<Inventory>& inventories,
                                              const std::vector<int>& nodes) {
  const std::string loopback = Ip::Loopback().ToString();
  std::set<std::string> store_addresses;
  for (const int node : nodes)
    store_addresses.insert(inventories[static_cast<size_t>(node)].store_address());
  store_addresses.erase(loopback);
  store_addresses.erase("");
  std::map<int, std::string> outer;
  for (const int node : nodes) {
    const Inventory& inventory = inventories[static_cast<size_t>(node)];
    outer[node] = inventory.outer_address();
    // The store sees nothing of its own host, but the other nodes know where they call it.
    const auto is_called = [&](const Interface& i) {
      return store_addresses.contains(i.address());
    };
    if (inventory.store_address() == loopback && !store_addresses.empty() &&
        std::ranges::none_of(inventory.node().interfaces(), is_called)) {
      outer[node] = *store_addresses.begin();
    }
  }
  return outer;
}

}  // namespace

std::vector<int> FindNodesBehindNat(const std::vector<Inventory>& inventories,
                                    const std::vector<int>& nodes,
                                    const std::map<int, DialFailures>& dials, Report& report) {
  const std::map<int, std::string> outer = FindOuterAddresses(inventories, nodes);
  std::set<std::string> closed;
  for (const auto& [caller, result] : dials) {
    for (const int target : DialTargets(nodes, caller)) {
      // Nodes behind one NAT reach each other.
      if (outer.at(target).empty() || outer.at(target) == outer.at(caller)) continue;
      const auto is_unreachable = [target](const DialFailures::Failure& failure) {
        return failure.node() == static_cast<uint32_t>(target) && failure.unreachable();
      };
      if (std::ranges::none_of(result.failures(), is_unreachable)) return {};
      closed.insert(outer.at(target));
    }
  }
  std::vector<int> found;
  Error error = Failure("behind NAT, so other nodes cannot connect");
  for (const auto& [node, address] : outer) {
    if (!closed.contains(address)) continue;
    found.push_back(node);
    if (error.notes().size() == kNatNotesMax) continue;
    error.Note(absl::StrCat(report.nodes(node).host(), " is known as ", address,
                            ", and does not answer at its own address, ",
                            report.nodes(node).interfaces(0).address()));
  }
  error.Hint(absl::StrCat(kNatHint, "; if they have that already, allow all TCP between them"));
  if (!found.empty()) AddFinding(report, BAD_SOFTWARE, found, error);
  return found;
}

}  // namespace muster::check
