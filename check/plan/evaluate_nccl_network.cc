#include "check/plan/evaluate_nccl_network.h"

#include <algorithm>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "check/common/findings.h"
#include "check/common/formatting.h"
#include "check/common/network_predicates.h"
#include "check/common/probe_results.h"
#include "check/plan/node_differences.h"

namespace muster::check {
namespace {

// Returns whether the user's settings tell NCCL not to use `port`.
bool IsTurnedOff(const RdmaPort& port, const Inventory& inventory) {
  const auto setting = [&variables = inventory.nccl_variables()](const char* name) {
    return variables.contains(name) ? variables.at(name) : "";
  };
  if (absl::EqualsIgnoreCase(setting("NCCL_NET"), "Socket")) return true;
  // EFA works through a plugin, which NCCL_IB_DISABLE does not affect.
  if (port.efa()) {
    return absl::EqualsIgnoreCase(setting("NCCL_NET_PLUGIN"), "none") ||
           absl::StartsWith(setting("FI_PROVIDER"), "tcp") || setting("FI_PROVIDER") == "sockets";
  }
  return std::atoi(setting("NCCL_IB_DISABLE").c_str()) != 0;
}

// Returns an error if NCCL uses TCP sockets although the node has a faster network.
std::optional<Error> ExplainFallback(const Inventory& inventory, const Transport& transport) {
  if (!IsOnSockets(transport)) return std::nullopt;
  uint64_t active = 0;
  uint64_t unmanaged = 0;
  bool efa = false;
  for (const RdmaPort& port : inventory.node().rdma_ports()) {
    if (IsTurnedOff(port, inventory)) continue;
    active += IsActive(port) ? 1U : 0U;
    unmanaged += AwaitsSubnetManager(port) ? 1U : 0U;
    efa = efa || port.efa();
  }
  if (active + unmanaged == 0) return std::nullopt;
  Error error = Failure(absl::StrCat(
      "NCCL fell back to TCP sockets, although the host has ",
      active > 0 ? Count(active, "active RDMA port") : Count(unmanaged, "cabled RDMA port")));
  for (const std::string& remark : transport.remarks()) error.Note("NCCL says: " + remark);
  if (!transport.provider().empty()) error.Note("libfabric's provider is " + transport.provider());
  const char* remedy =
      active == 0 ? "start the subnet manager"
      : efa       ? "install libfabric and aws-ofi-nccl, and give a container /dev/infiniband"
                  : "install rdma-core, give a container /dev/infiniband, and check NCCL_IB_HCA";
  return error.Hint(absl::StrCat(remedy, "; if sockets are what you want, set NCCL_NET=Socket"));
}

void FindFallbacks(const std::vector<Inventory>& inventories,
                   const std::map<int, Transport>& transports, const Options& options,
                   std::set<int>& eligible, Report& report) {
  std::map<std::string, NodesWithError> by_error;
  for (const auto& [node, transport] : transports) {
    if (const auto error = ExplainFallback(inventories[static_cast<size_t>(node)], transport))
      by_error.try_emplace(error->Text(), NodesWithError{*error})
          .first->second.nodes.push_back(node);
  }
  for (const auto& [text, fallback] : by_error) {
    const auto& [error, nodes] = fallback;
    if (options.single_node_job) {
      AddWarning(report, nodes, error);
      continue;
    }
    AddFinding(report, BAD_SOFTWARE, nodes, error);
    for (const int node : nodes) eligible.erase(node);
  }
}

// Reports those of `nodes` that lack GPUDirect RDMA. They all have the same model of GPU, so if it
// works on one, it could work on all.
void CompareGpudirect(const std::map<int, Transport>& transports, const std::vector<int>& nodes,
                      std::set<int>& eligible, Report& report) {
  std::vector<int> without = nodes;
  std::erase_if(without, [&](int node) { return SupportsGpudirect(transports.at(node)); });
  if (without.empty() || without == nodes) return;
  AddFinding(report, BAD_SOFTWARE, without,
             Failure("GPUDirect RDMA is off, though it is on for other nodes of this model")
                 .Hint("load the nvidia-peermem module, or enable DMA-BUF; if the nodes are meant "
                       "to differ, pass --allow-uneven"));
  for (const int node : without) eligible.erase(node);
}

// Reports the nodes on which NCCL found fewer adapters than on others, or no GPUDirect RDMA. All of
// a node's ports may be active while NCCL cannot open some of them, as in a container.
void CompareAdapters(const std::map<int, Transport>& transports, std::set<int>& eligible,
                     Report& report) {
  NodesByValue by_model;
  for (const auto& [node, transport] : transports) {
    if (eligible.contains(node) && !transport.adapters().empty() && !IsOnSockets(transport))
      by_model[ModelOf(report.nodes(node))].push_back(node);
  }
  for (const auto& [model, nodes] : by_model) {
    CompareGpudirect(transports, nodes, eligible, report);
    std::vector<int> counts;
    for (const int node : nodes) counts.push_back(transports.at(node).adapters_size());
    const int usual = MostCommonValue(counts);
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (counts[i] >= usual) continue;
      AddFinding(report, BAD_SOFTWARE, {nodes[i]},
                 Failure(absl::StrCat("NCCL found ",
                                      Count(static_cast<uint64_t>(counts[i]), "network adapter"),
                                      ", where it finds ", usual, " on other nodes of this model"))
                     .Hint("check NCCL_IB_HCA, and that all of /dev/infiniband can be opened; if "
                           "the nodes are meant to differ, pass --allow-uneven"));
      eligible.erase(nodes[i]);
    }
  }
}

}  // namespace

void EvaluateNcclNetworks(const std::vector<Inventory>& inventories,
                          const std::map<int, Transport>& transports, const Options& options,
                          std::set<int>& eligible, Report& report) {
  if (options.share_gpus) return;
  std::map<int, Transport> known;
  for (const int node : eligible) {
    if (transports.contains(node) && !transports.at(node).network().empty()) {
      known[node] = transports.at(node);
    } else {
      AddProbe(*report.mutable_nodes(node), "NCCL's network", Probe::SKIPPED,
               "NCCL's log does not name it");
    }
  }
  FindFallbacks(inventories, known, options, eligible, report);
  NodesByValue by_network;
  for (const auto& [node, transport] : known) {
    if (eligible.contains(node)) by_network[transport.network()].push_back(node);
  }
  RequireAgreement(by_network, "NCCL chose another network than on other nodes",
                   "give all nodes the same NCCL plugins and NCCL_ variables", eligible, report);
  if (!options.allow_uneven) CompareAdapters(known, eligible, report);
}

void RecordNetwork(const Transport& transport, Node& node) {
  if (transport.network().empty()) return;
  if (transport.used_network()) {
    node.set_gpudirect_rdma(transport.used_gpudirect());
  } else if (node.network().empty()) {
    node.set_gpudirect_rdma(SupportsGpudirect(transport));
  }
  node.set_network(transport.network());
}

}  // namespace muster::check
