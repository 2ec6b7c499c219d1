#include "check/plan/missing_hosts.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/host_identity.h"
#include "base/host_list.h"
#include "check/common/findings.h"
#include "check/common/formatting.h"

namespace muster::check {

void FindMissingHosts(const std::vector<Inventory>& inventories,
                      const std::vector<std::string>& hosts, bool hosts_required, int needed,
                      Report& report) {
  const int joined = report.nodes_size();
  if (joined >= needed && !hosts_required) return;
  const std::set<std::string_view> listed(hosts.begin(), hosts.end());
  std::set<std::string> claimed;
  // These nodes were lost before they could say which entry of `hosts` is theirs. The key is the
  // name without its domain.
  std::map<std::string, std::vector<std::string>> vanished;
  std::vector<int> unexpected;
  for (int node = 0; node < joined; ++node) {
    const Inventory& inventory = inventories[static_cast<size_t>(node)];
    if (!inventory.has_node()) {
      const std::string& host = report.nodes(node).host();
      vanished[absl::AsciiStrToLower(ShortHostName(host))].push_back(host);
    } else if (!inventory.listed_as().empty()) {
      for (const std::string& entry : inventory.listed_as())
        claimed.insert(absl::AsciiStrToLower(entry));
    } else if (listed.contains(inventory.outer_address())) {
      claimed.insert(inventory.outer_address());
    } else if (!hosts.empty()) {
      unexpected.push_back(node);
    }
  }
  std::vector<std::string> absent;
  for (const std::string& host : hosts) {
    const std::string name = absl::AsciiStrToLower(host);
    const auto is_this_host = [&host](const std::string& lost) { return NamesAgree(host, lost); };
    if (!claimed.contains(name) &&
        std::ranges::none_of(vanished[std::string(ShortHostName(name))], is_this_host))
      absent.push_back(host);
  }
  if (absent.empty() && joined >= needed) {
    if (!unexpected.empty()) AddWarning(report, unexpected, Failure("not among --hosts"));
    return;
  }
  const std::string who =
      absent.empty() ? absl::StrCat(needed - joined, " of ", needed, " nodes") : FoldHosts(absent);
  Error error = Failure(who + ": never came");
  error.Hint(absl::StrCat("check that the command was started there, with this store and job",
                          hosts.empty() ? "; with --hosts, absent nodes are named" : ""));
  if (absent.empty() && !hosts.empty())
    error.Note("every listed host came, so the list names one twice or is shorter than --nnodes");
  if (!unexpected.empty()) {
    error.Note(absl::StrCat(NameNodes(report, unexpected), " came, but ",
                            unexpected.size() == 1 ? "was" : "were", " not expected"));
    error.Hint(error.hint() +
               "; list each node by one of its addresses, or by a name that resolves to one");
    const auto first_label = [](const std::string& host) {
      return absl::AsciiStrToLower(host.substr(0, host.find('.')));
    };
    std::map<std::string, std::vector<std::string>> absent_by_label;
    for (const std::string& host : absent) absent_by_label[first_label(host)].push_back(host);
    for (const int node : unexpected) {
      const std::string& name = inventories[static_cast<size_t>(node)].node().host();
      const auto is_namesake = [&name](const std::string& host) { return NamesAgree(host, name); };
      if (std::ranges::none_of(absent_by_label[first_label(name)], is_namesake)) continue;
      error.Note(absl::StrCat("one of those is called ", name,
                              ", but there the listed name resolves to another host's address"));
      break;
    }
  }
  AddFinding(report, MISSING, {}, error).mutable_hosts()->Assign(absent.begin(), absent.end());
}

}  // namespace muster::check
