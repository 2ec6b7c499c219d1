#include "check/plan/blocked_nodes.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "check/common/findings.h"
#include "check/common/formatting.h"

namespace muster::check {

bool IsOnStoresHost(const Inventory& inventory) {
  return inventory.store_address() == Ip::Loopback().ToString();
}

void ReportBlockedNodes(const std::vector<Inventory>& inventories, const std::set<int>& blocked,
                        const std::set<int>& present, Report& report) {
  if (blocked.empty()) return;
  std::vector<int> at_store;
  std::vector<int> passed;
  for (const int node : present)
    (IsOnStoresHost(inventories[static_cast<size_t>(node)]) ? at_store : passed).push_back(node);
  std::vector<int> nodes(blocked.begin(), blocked.end());
  const std::string store = at_store.empty()
                                ? "at " + inventories[static_cast<size_t>(nodes[0])].store_address()
                                : "on " + NameNodes(report, at_store);
  Error error = Failure(absl::StrCat("small packets pass between ", NameNodes(report, nodes),
                                     " and the store ", store, ", but large ones do not"));
  error.Hint(kMtuHint);
  if (!passed.empty())
    error.Note(absl::StrCat("they do pass between ", NameNodes(report, passed), " and the store"));
  if (passed.size() < blocked.size()) {
    if (blocked.size() > 1) error.Note("suspect the store's host and its switch port first");
    nodes.insert(nodes.end(), at_store.begin(), at_store.end());
    std::ranges::sort(nodes);
  }
  AddFinding(report, blocked.size() == 1 && passed.size() >= 2 ? BAD_NODE : CANNOT_TELL, nodes,
             error);
}

}  // namespace muster::check
