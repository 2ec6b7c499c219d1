#include "check/comparison.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/text.h"
#include "base/this_host.h"
#include "check/findings.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

// The roll call reaches all nodes well within this.
constexpr double kClockSkewSeconds = 2;
constexpr size_t kOddValuesMax = 6;

// Nodes by their value of something.
using Parties = std::map<std::string, std::vector<int>>;

Parties::const_iterator Largest(const Parties& parties) {
  return std::max_element(parties.begin(), parties.end(), [](const auto& a, const auto& b) {
    return a.second.size() < b.second.size();
  });
}

bool HasPlurality(const Parties& parties) {
  const size_t most = Largest(parties)->second.size();
  return std::count_if(parties.begin(), parties.end(),
                       [most](const auto& p) { return p.second.size() == most; }) == 1;
}

// Names the odd ones out, and only counts the rest.
Error DescribeParties(const Report& report, std::string headline, const Parties& parties) {
  Error error = Failure(std::move(headline));
  const auto usual = HasPlurality(parties) ? Largest(parties) : parties.end();
  for (auto it = parties.begin(); it != parties.end() && error.notes().size() < kOddValuesMax;
       ++it) {
    if (it != usual) error.Note(absl::StrCat(NameNodes(report, it->second), ": ", it->first));
  }
  if (usual != parties.end())
    error.Note(absl::StrCat(Count(usual->second.size(), "other node"), ": ", usual->first));
  return error;
}

void CompareTraits(const std::set<int>& fit, Report& report) {
  std::set<std::string> names;
  for (const int node : fit) {
    for (const auto& [name, value] : report.nodes(node).traits()) names.insert(name);
  }
  for (const std::string& name : names) {
    Parties parties;
    for (const int node : fit) {
      const auto& traits = report.nodes(node).traits();
      parties[traits.contains(name) ? traits.at(name) : "none"].push_back(node);
    }
    if (parties.size() > 1)
      report.add_warnings(DescribeParties(report, "nodes differ in " + name, parties).Text());
  }
}

void CompareNcclVersions(std::set<int>& fit, Report& report) {
  Parties parties;
  for (const int node : fit) parties[report.nodes(node).nccl_version()].push_back(node);
  if (parties.size() < 2) return;
  const bool clear = HasPlurality(parties);
  std::vector<int> odd;
  for (auto it = parties.cbegin(); it != parties.cend(); ++it) {
    if (!clear || it != Largest(parties))
      odd.insert(odd.end(), it->second.begin(), it->second.end());
  }
  AddFinding(report, clear ? BAD_NODE : CANNOT_TELL, odd,
             DescribeParties(report, "NCCL's version differs from other nodes'", parties)
                 .Hint("NCCL needs the same version everywhere, down to the patch"));
  for (const int node : odd) fit.erase(node);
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

void FindSharedAddresses(const std::vector<Inventory>& inventories, const std::set<int>& present,
                         Report& report) {
  std::map<std::string, std::map<std::string, int>> holders;
  std::map<std::string, std::string> names;
  for (const int node : present) {
    for (const Interface& interface : report.nodes(node).interfaces()) {
      if (interface.name() == "lo") continue;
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
            .Hint("keep NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME off that interface")
            .Text());
  }
}

std::string DescribeProbe(const Probe& probe) {
  return absl::StrCat(probe.has_gpu() ? absl::StrCat("GPU ", probe.gpu(), ", ") : "", probe.name(),
                      ": ", probe.detail());
}

void JudgeProbes(std::set<int>& fit, Report& report) {
  // By text and hint.
  std::map<std::pair<std::string, std::string>, std::vector<int>> warnings;
  for (int node = 0; node < report.nodes_size(); ++node) {
    for (const Probe& probe : report.nodes(node).probes()) {
      if (probe.result() == Probe::WARNING)
        warnings[{DescribeProbe(probe), probe.hint()}].push_back(node);
      if (probe.result() != Probe::FAILED) continue;
      Finding& finding =
          AddFinding(report, BAD_NODE, {node}, Failure(DescribeProbe(probe)).Hint(probe.hint()));
      if (probe.has_gpu()) finding.add_gpus(probe.gpu());
      fit.erase(node);
    }
  }
  for (const auto& [words, nodes] : warnings) {
    report.add_warnings(Failure(absl::StrCat(NameNodes(report, nodes), ": ", words.first))
                            .Hint(words.second)
                            .Text());
  }
}

}  // namespace

std::set<int> CompareInventories(const std::vector<Inventory>& inventories,
                                 const std::set<int>& present, Report& report) {
  std::vector<int> with_gpus;
  for (const Inventory& inventory : inventories) {
    if (inventory.node().gpus_size() > 0) with_gpus.push_back(report.nodes_size());
    *report.add_nodes() = inventory.node();
    report.set_world_size(report.world_size() + inventory.node().workers());
  }
  report.set_backend(with_gpus.empty() ? "tcp" : "nccl");
  const absl::Status no_gpu = Failure("no GPU, though other nodes have them")
                                  .Hint(
                                      "look at `nvidia-smi` on that host, or leave it out; "
                                      "`--backend tcp` tests the network alone");

  std::set<int> fit;
  Parties by_fault;
  for (const int node : present) {
    const Inventory& inventory = inventories[static_cast<size_t>(node)];
    if (inventory.has_fault()) {
      by_fault[ToError(inventory.fault()).Text()].push_back(node);
    } else if (!with_gpus.empty() && inventory.node().gpus().empty()) {
      by_fault[std::string(no_gpu.message())].push_back(node);
    } else {
      fit.insert(node);
    }
  }
  for (const auto& [text, nodes] : by_fault)
    AddFinding(report, BAD_NODE, nodes, Error(absl::InternalError(text)));
  CompareClocks(inventories, present, report);
  JudgeProbes(fit, report);
  CompareNcclVersions(fit, report);
  CompareTraits(fit, report);
  FindSharedAddresses(inventories, present, report);
  return fit;
}

}  // namespace muster::check
