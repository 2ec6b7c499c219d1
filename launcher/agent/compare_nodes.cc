#include "launcher/agent/compare_nodes.h"

#include <functional>
#include <map>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/message_text.h"

namespace muster::launcher {
namespace {

// Every node gets the warnings, so they must not grow with the number of nodes.
constexpr size_t kValuesShownMax = 4;
constexpr size_t kHostsShownMax = 64;

// Adds a warning if `property` differs between nodes, which lists the hosts that have each value.
void WarnIfDifferent(const std::vector<NodeInfo>& nodes, const std::string& headline,
                     const std::function<std::string(const NodeInfo&)>& property,
                     StartInfo& start) {
  std::map<std::string, std::vector<std::string>> hosts;
  for (const NodeInfo& node : nodes) hosts[property(node)].push_back(node.host());
  if (hosts.size() < 2) return;
  Error warning = Failure(headline);
  for (const auto& [value, names] : hosts) {
    if (warning.notes().size() == kValuesShownMax) break;
    warning.Note(Printable(
        absl::StrCat(names.size() > kHostsShownMax ? Count(names.size(), "node") : FoldHosts(names),
                     ": ", value)));
  }
  start.add_warnings(warning.Text());
}

}  // namespace

std::vector<StartInfo> PlanStart(const std::vector<NodeInfo>& nodes,
                                 const std::string& master_address, const std::string& program) {
  StartInfo common;
  common.set_master_address(master_address);
  WarnIfDifferent(
      nodes, "nodes have different numbers of workers; has a GPU dropped out?",
      [](const NodeInfo& node) { return Count(node.workers(), "worker"); }, common);
  WarnIfDifferent(
      nodes, "nodes pass the script different arguments",
      [](const NodeInfo& node) { return node.arguments_digest(); }, common);
  WarnIfDifferent(
      nodes, "nodes have different contents in " + Quoted(program),
      [](const NodeInfo& node) { return node.script_digest(); }, common);

  std::vector<StartInfo> starts(nodes.size(), common);
  std::map<std::string, uint32_t> role_sizes;
  for (size_t i = 0; i < nodes.size(); ++i) {
    starts[i].set_role_rank(role_sizes[nodes[i].role()]);
    role_sizes[nodes[i].role()] += nodes[i].workers();
  }
  for (size_t i = 0; i < nodes.size(); ++i) starts[i].set_role_size(role_sizes[nodes[i].role()]);
  return starts;
}

}  // namespace muster::launcher
