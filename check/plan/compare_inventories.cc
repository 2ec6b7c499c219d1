#include "check/plan/compare_inventories.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/network_interfaces.h"
#include "check/common/findings.h"
#include "check/common/formatting.h"
#include "check/common/probe_results.h"
#include "check/plan/compare_hardware.h"
#include "check/plan/node_differences.h"
#include "check/plan/unique_node_names.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

// Nodes read their clocks when the rendezvous completes, and all learn of that well within this
// time.
constexpr double kClockSkewSeconds = 2;
constexpr const char* kSharedFaultNote =
    "every node has this fault, so none is among the bad hosts";

void CompareTraits(const std::set<int>& eligible, const Options& options, Report& report) {
  std::set<std::string> names;
  for (const int node : eligible) {
    for (const auto& [name, value] : report.nodes(node).traits()) names.insert(name);
  }
  if (options.allow_uneven) {
    for (const char* name : {kGpusTrait, kNvlinksTrait, kRdmaPortsTrait}) names.erase(name);
  }
  for (const std::string& name : names) {
    NodesByValue groups;
    for (const int node : eligible) {
      const auto& traits = report.nodes(node).traits();
      groups[traits.contains(name) ? traits.at(name) : "none"].push_back(node);
    }
    if (groups.size() > 1)
      report.add_warnings(DescribeDifference(report, "nodes differ in " + name, groups).Text());
  }
}

void CompareNcclVersions(std::set<int>& eligible, Report& report) {
  NodesByValue groups;
  for (const int node : eligible) groups[report.nodes(node).nccl_version()].push_back(node);
  RequireAgreement(groups, "NCCL's version differs from other nodes'",
                   "NCCL needs the same version everywhere, down to the patch", eligible, report);
}

// Finds the nodes on which NCCL or gloo would use the loopback interface. Other hosts would dial
// the address that such a node announces, and so reach themselves.
void FindLoopbackChoices(const std::vector<Inventory>& inventories, std::set<int>& eligible,
                         Report& report) {
  std::set<std::string> networks;
  NodesByValue by_library;
  for (const int node : eligible) {
    networks.insert(inventories[static_cast<size_t>(node)].network());
    for (bool first = true; const Interface& interface : report.nodes(node).interfaces()) {
      const bool for_nccl = std::exchange(first, false);
      if (interface.name() != "lo") continue;
      if (for_nccl) by_library["NCCL"].push_back(node);
      if (interface.for_gloo()) by_library["GLOO"].push_back(node);
    }
  }
  if (networks.size() < 2) return;
  for (const auto& [library, nodes] : by_library) {
    AddFinding(
        report, BAD_SOFTWARE, nodes,
        Failure(library + " would use the loopback interface, which other nodes cannot reach")
            .Hint("set " + library + "_SOCKET_IFNAME to a network that the nodes share"));
    for (const int node : nodes) eligible.erase(node);
  }
}

void CompareClocks(const std::vector<Inventory>& inventories, const std::set<int>& present,
                   Report& report) {
  std::vector<double> clocks;
  clocks.reserve(present.size());
  for (const int node : present) clocks.push_back(inventories[static_cast<size_t>(node)].clock());
  std::sort(clocks.begin(), clocks.end());
  for (const int node : present) {
    const double skew = inventories[static_cast<size_t>(node)].clock() - clocks[clocks.size() / 2];
    const bool off = std::abs(skew) > kClockSkewSeconds;
    Probe& probe = *report.mutable_nodes(node)->add_probes();
    probe.set_name("clock");
    probe.set_result(clocks.size() < 2 ? Probe::SKIPPED : off ? Probe::WARNING : Probe::PASSED);
    probe.set_detail(clocks.size() < 2 ? "there is no other node"
                                       : absl::StrFormat("%+.0fs from the median", skew));
    if (off) probe.set_hint("run chrony or another NTP client");
  }
}

// Warns if different hosts would use the same address, as on a container bridge.
void FindSharedAddresses(const std::vector<Inventory>& inventories, const std::set<int>& present,
                         Report& report) {
  std::map<std::string, std::map<std::string, int>> holders;
  std::map<std::string, std::string> names;
  for (const int node : present) {
    for (bool first = true; const Interface& interface : report.nodes(node).interfaces()) {
      const bool in_use = std::exchange(first, false) || interface.for_gloo();
      if (!in_use || interface.name() == "lo") continue;
      holders[interface.address()][inventories[static_cast<size_t>(node)].network()] = node;
      names[interface.address()] = interface.name();
    }
  }
  for (const auto& [address, by_network] : holders) {
    if (by_network.size() < 2) continue;
    std::vector<int> nodes;
    for (const auto& [network, node] : by_network) nodes.push_back(node);
    report.add_warnings(
        Failure(absl::StrCat(NameNodes(report, nodes), " all have the address ", address, " (",
                             names[address], ")"))
            .Hint("keep NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME off that interface; containers "
                  "need the host's network or an overlay network")
            .Text());
  }
}

// Returns the names of the probes that report a hardware fault on every GPU of every node, if there
// are several nodes. Hardware seldom breaks in the same way everywhere, and draining every node
// would fix nothing, so these blame no node.
std::set<std::string> FindProbesThatAllFail(const std::set<int>& present, const Report& report) {
  std::map<std::string, std::set<int>> failing;
  std::set<std::string> not_always_failing;
  for (const int node : present) {
    for (const Probe& probe : report.nodes(node).probes()) {
      if (probe.result() == Probe::FAILED && probe.has_gpu() && !probe.software()) {
        failing[probe.name()].insert(node);
      } else {
        not_always_failing.insert(probe.name());
      }
    }
  }
  std::set<std::string> names;
  for (const auto& [name, nodes] : failing) {
    if (nodes.size() > 1 && nodes == present && name != kGpuHealthProbe &&
        !not_always_failing.contains(name))
      names.insert(name);
  }
  return names;
}

// Turns the probes' failures into findings, and their warnings into the report's warnings. Nodes
// with a failure are removed from `eligible`.
void EvaluateProbes(const std::set<int>& present, std::set<int>& eligible, Report& report) {
  const std::set<std::string> fail_everywhere = FindProbesThatAllFail(present, report);
  std::set<std::string> reported;
  // Nodes are grouped by text and hint, so that those with the same problem share one message.
  using Messages = std::map<std::pair<std::string, std::string>, std::vector<int>>;
  Messages warnings;
  Messages software_faults;
  for (int node = 0; node < report.nodes_size(); ++node) {
    for (const Probe& probe : report.nodes(node).probes()) {
      if (probe.result() < Probe::WARNING) continue;
      const std::string text = DescribeProbe(report.nodes(node), probe);
      if (probe.result() == Probe::WARNING) {
        warnings[{text, probe.hint()}].push_back(node);
        continue;
      }
      eligible.erase(node);
      if (probe.software()) {
        software_faults[{text, probe.hint()}].push_back(node);
      } else if (fail_everywhere.contains(probe.name())) {
        if (!reported.insert(probe.name()).second) continue;
        AddFinding(report, CANNOT_TELL, {present.begin(), present.end()},
                   Failure(absl::StrCat(probe.name(), ": ", probe.detail()))
                       .Note(kSharedFaultNote)
                       .Hint(probe.hint()));
      } else {
        BlameNode(report, BAD_NODE, node,
                  probe.has_gpu() ? std::set{probe.gpu()} : std::set<uint32_t>(),
                  Failure(text).Hint(probe.hint()));
      }
    }
  }
  for (const auto& [words, nodes] : software_faults)
    AddFinding(report, BAD_SOFTWARE, nodes, Failure(words.first).Hint(words.second));
  for (const auto& [words, nodes] : warnings)
    AddWarning(report, nodes, Failure(words.first).Hint(words.second));
}

// Adds findings about the nodes that cannot take part, and returns the other nodes.
std::set<int> EvaluateFaults(const std::vector<Inventory>& inventories,
                             const std::set<int>& present, Report& report) {
  const Error no_gpu = Failure("no GPU, though other nodes have them")
                           .Hint(
                               "look at `nvidia-smi` on that host, or leave it out; "
                               "`--backend tcp` tests the network alone");
  std::set<int> eligible;
  // Nodes whose verdict and error are the same share one finding.
  std::map<std::pair<Verdict, std::string>, NodesWithError> by_fault;
  const auto add_fault = [&by_fault](int node, bool software, const Error& error) {
    by_fault.try_emplace({software ? BAD_SOFTWARE : BAD_NODE, error.Text()}, NodesWithError{error})
        .first->second.nodes.push_back(node);
  };
  for (const int node : present) {
    const Inventory& inventory = inventories[static_cast<size_t>(node)];
    if (inventory.has_fault()) {
      add_fault(node, inventory.software_fault(), ToError(inventory.fault()));
    } else if (report.backend() == "nccl" && inventory.node().gpus().empty()) {
      add_fault(node, inventory.gpus_allowed() == 0 && inventory.has_gpus_allowed(), no_gpu);
    } else {
      eligible.insert(node);
    }
  }
  for (auto& [key, fault] : by_fault) {
    const Verdict verdict = key.first;
    const bool shared =
        verdict == BAD_NODE && fault.nodes.size() > 1 && fault.nodes.size() == present.size();
    AddFinding(report, shared ? CANNOT_TELL : verdict, fault.nodes,
               fault.error.Note(shared ? kSharedFaultNote : ""));
  }
  return eligible;
}

}  // namespace

std::set<int> CompareInventories(const std::vector<Inventory>& inventories,
                                 const std::set<int>& present, const Options& options,
                                 Report& report) {
  report.set_backend("tcp");
  for (const Inventory& inventory : inventories) {
    if (inventory.node().gpus_size() > 0) report.set_backend("nccl");
    *report.add_nodes() = inventory.node();
    report.set_world_size(report.world_size() + inventory.node().workers());
  }
  AssignUniqueNames(inventories, report);
  std::set<int> eligible = EvaluateFaults(inventories, present, report);
  CompareClocks(inventories, present, report);
  EvaluateProbes(present, eligible, report);
  CompareHardware(inventories, present, options.allow_uneven, eligible, report);
  FindLoopbackChoices(inventories, eligible, report);
  CompareNcclVersions(eligible, report);
  CompareTraits(eligible, options, report);
  FindSharedAddresses(inventories, present, report);
  return eligible;
}

}  // namespace muster::check
