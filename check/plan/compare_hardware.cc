#include "check/plan/compare_hardware.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/message_text.h"
#include "check/common/findings.h"
#include "check/common/formatting.h"
#include "check/common/nccl_name_filter.h"
#include "check/common/network_predicates.h"
#include "check/plan/node_differences.h"

namespace muster::check {
namespace {

constexpr const char* kUnevenHint = "; if the nodes are meant to differ, pass --allow-uneven";

int CountNvlinks(const Node& node) {
  uint32_t sum = 0;
  for (const Gpu& gpu : node.gpus()) sum += gpu.nvlinks();
  return static_cast<int>(sum);
}

bool HasNvswitch(const Node& node) {
  return std::any_of(node.gpus().begin(), node.gpus().end(),
                     [](const Gpu& gpu) { return gpu.nvswitch(); });
}

// Compares the hardware of nodes that all have the same model of GPU.
class HardwareComparison {
 public:
  HardwareComparison(const std::vector<Inventory>& inventories, std::vector<int> nodes,
                     bool allow_uneven, std::set<int>& eligible, Report& report)
      : inventories_(inventories),
        nodes_(std::move(nodes)),
        allow_uneven_(allow_uneven),
        eligible_(eligible),
        report_(report) {}

  void Run() {
    std::vector<int> alike = allow_uneven_ ? nodes_ : CompareGpus();
    std::erase_if(alike, [this](int node) {
      const auto& gpus = report_.nodes(node).gpus();
      return std::any_of(gpus.begin(), gpus.end(), [](const Gpu& g) { return !g.has_nvlinks(); });
    });
    const bool alone = alike.size() == 1 && !allow_uneven_;
    std::erase_if(alike, [&](int node) {
      return (alone || HasNvswitch(report_.nodes(node))) && !CompareNvlinksWithin(node);
    });
    if (allow_uneven_) return;
    CompareNvlinks(alike);
    ComparePorts();
  }

 private:
  // Returns the most common value of `measure` among `nodes`, and the nodes that have it.
  template <typename Measure>
  auto FindMostCommon(const std::vector<int>& nodes, Measure measure) const {
    std::vector<decltype(measure(0))> values(nodes.size());
    std::transform(nodes.begin(), nodes.end(), values.begin(), measure);
    const auto usual = MostCommonValue(values);
    std::vector<int> holders;
    std::copy_if(nodes.begin(), nodes.end(), std::back_inserter(holders),
                 [&](int node) { return measure(node) == usual; });
    return std::pair(usual, holders);
  }

  void Blame(int node, const std::set<uint32_t>& gpus, Error error, const char* remedy) {
    BlameNode(report_, BAD_NODE, node, gpus, error.Hint(absl::StrCat(remedy, kUnevenHint)));
    eligible_.erase(node);
  }

  // Reports the nodes with fewer GPUs than most. Returns the nodes that have the most common
  // number.
  std::vector<int> CompareGpus() {
    const auto count = [this](int node) { return report_.nodes(node).gpus_size(); };
    const auto [usual, holders] = FindMostCommon(nodes_, count);
    std::vector<int> larger;
    for (const int node : nodes_) {
      if (count(node) < usual) ReportMissingGpus(node, report_.nodes(holders[0]));
      if (count(node) > usual) larger.push_back(node);
    }
    if (!larger.empty()) {
      AddFinding(report_, CANNOT_TELL, holders,
                 Failure(absl::StrCat(Count(static_cast<uint64_t>(usual), "usable GPU"),
                                      " each, which is the usual number, but there are more on ",
                                      NameNodes(report_, larger)))
                     .Hint(absl::StrCat("these may all have lost a GPU, so look at `nvidia-smi`",
                                        kUnevenHint)));
    }
    return holders;
  }

  void ReportMissingGpus(int index, const Node& usual) {
    const Node& node = report_.nodes(index);
    Error error =
        Failure(absl::StrCat(Count(static_cast<uint64_t>(node.gpus_size()), "usable GPU"),
                             ", where other nodes of its model have ", usual.gpus_size()));
    const Inventory& inventory = inventories_[static_cast<size_t>(index)];
    if (inventory.has_gpus_allowed() &&
        inventory.gpus_allowed() == static_cast<uint32_t>(node.gpus_size())) {
      AddFinding(report_, BAD_SOFTWARE, {index},
                 error.Note("CUDA_VISIBLE_DEVICES lists no more")
                     .Hint(absl::StrCat("ask for as many GPUs on every node", kUnevenHint)));
      eligible_.erase(index);
      return;
    }
    std::set<std::string> absent;
    for (const Gpu& gpu : usual.gpus()) absent.insert(gpu.bus_id());
    for (const Gpu& gpu : node.gpus()) absent.erase(gpu.bus_id());
    // The missing bus ids are worth naming only if the two machines are otherwise built alike.
    if (std::ssize(absent) == usual.gpus_size() - node.gpus_size())
      error.Note(absl::StrCat("it has none at ", absl::StrJoin(absent, ", ")));
    Blame(index, {}, error, "look at `nvidia-smi` and at `dmesg | grep Xid` on that host");
  }

  void CompareNvlinks(const std::vector<int>& nodes) {
    const auto count = [this](int node) { return CountNvlinks(report_.nodes(node)); };
    const auto [usual, holders] = FindMostCommon(nodes, count);
    for (const int node : nodes) {
      if (count(node) >= usual) continue;
      std::vector<uint32_t> expected;
      for (const Gpu& gpu : report_.nodes(holders[0]).gpus()) expected.push_back(gpu.nvlinks());
      RequireNvlinks(node, expected, "other nodes of its model");
    }
  }

  // Compares the NVLink counts of one node's GPUs with each other. Returns false, after reporting
  // it, if one has too few.
  bool CompareNvlinksWithin(int index) {
    const Node& node = report_.nodes(index);
    std::vector<uint32_t> counts;
    for (const Gpu& gpu : node.gpus()) counts.push_back(gpu.nvlinks());
    // An NVSwitch gives every GPU the same number of links. Without one, a card with no links may
    // simply have no bridge.
    const bool switched = HasNvswitch(node);
    const uint32_t full =
        switched ? *std::max_element(counts.begin(), counts.end()) : MostCommonValue(counts);
    for (uint32_t& count : counts) count = count == 0 && !switched ? 0 : full;
    return RequireNvlinks(index, counts, "its other GPUs");
  }

  // Returns whether each GPU has at least its `expected` number of links, and reports those that do
  // not. `others` says what they were compared with.
  bool RequireNvlinks(int index, const std::vector<uint32_t>& expected, const char* others) {
    const Node& node = report_.nodes(index);
    Error error = Failure(absl::StrCat("fewer NVLinks are up than on ", others));
    std::set<uint32_t> gpus;
    for (uint32_t gpu = 0; gpu < expected.size(); ++gpu) {
      const uint32_t up = node.gpus(static_cast<int>(gpu)).nvlinks();
      if (up >= expected[gpu]) continue;
      gpus.insert(gpu);
      error.Note(absl::StrCat(NameGpu(node, gpu), " has ", up, " of ", expected[gpu]));
    }
    if (gpus.empty()) return true;
    const char* remedy = "look at `nvidia-smi nvlink -s`, and reset the GPU";
    if (allow_uneven_) {
      AddWarning(report_, {index}, error.Hint(remedy));
    } else {
      Blame(index, gpus, error, remedy);
    }
    return false;
  }

  // Returns the names of the ports that NCCL_IB_HCA lets NCCL use on at least one of the nodes.
  std::set<std::string> FindPortsInUse() const {
    std::set<std::string> names;
    for (const int node : nodes_) {
      const auto& variables = inventories_[static_cast<size_t>(node)].nccl_variables();
      const std::string choice =
          variables.contains("NCCL_IB_HCA") ? variables.at("NCCL_IB_HCA") : "";
      for (const RdmaPort& port : report_.nodes(node).rdma_ports()) {
        const std::string adapter = port.name().substr(0, port.name().find(':'));
        if (choice.empty() || port.efa() || MatchesNcclList(choice, adapter))
          names.insert(port.name());
      }
    }
    return names;
  }

  void ComparePorts() {
    const std::set<std::string> in_use = FindPortsInUse();
    // For each node: how many of its ports are active, and the sum of their rates.
    std::map<int, std::pair<int, double>> totals;
    // For each port name: the number of nodes on which it is active, minus the number on which it
    // is not.
    std::map<std::string, int> active_margins;
    for (const int node : nodes_) {
      auto& [count, rate] = totals[node];
      for (const RdmaPort& port : report_.nodes(node).rdma_ports()) {
        if (!in_use.contains(port.name())) continue;
        active_margins[port.name()] += IsActive(port) ? 1 : -1;
        count += IsActive(port) ? 1 : 0;
        rate += IsActive(port) ? port.rate() : 0;
      }
    }
    const auto [usual, holders] =
        FindMostCommon(nodes_, [&totals](int node) { return totals[node]; });
    for (const int index : nodes_) {
      const auto [count, rate] = totals[index];
      // A port that is active on at least half the nodes must be active here too. Another active
      // port does not make up for it.
      std::vector<std::string> down;
      for (const RdmaPort& port : report_.nodes(index).rdma_ports()) {
        if (!IsActive(port) && in_use.contains(port.name()) && active_margins[port.name()] >= 0)
          down.push_back(absl::StrCat(port.name(), " is ", port.state()));
      }
      if (totals[index] >= usual && down.empty()) continue;
      Error error = Failure(
          count < usual.first
              ? absl::StrCat(Count(static_cast<uint64_t>(count), "active RDMA port"),
                             ", where other nodes of its model have ", usual.first)
          : down.empty() ? absl::StrCat("its RDMA ports run at ", rate,
                                        " Gb/s in all, where other nodes' run at ", usual.second)
                         : "an RDMA port is not active, though it is on other nodes of its model");
      for (std::string& note : down) error.Note(std::move(note));
      NoteAbsentAndSlowPorts(report_.nodes(index), report_.nodes(holders[0]), error);
      Blame(index, {}, error, "check the adapter, its cable and its switch port");
    }
  }

  static void NoteAbsentAndSlowPorts(const Node& node, const Node& usual, Error& error) {
    for (const RdmaPort& expected : usual.rdma_ports()) {
      if (!IsActive(expected)) continue;
      const auto port =
          std::find_if(node.rdma_ports().begin(), node.rdma_ports().end(),
                       [&](const RdmaPort& p) { return p.name() == expected.name(); });
      if (port == node.rdma_ports().end()) {
        error.Note(absl::StrCat("it has no ", expected.name(), ", which ", usual.host(), " has"));
      } else if (IsActive(*port) && port->rate() < expected.rate()) {
        error.Note(absl::StrCat(port->name(), " runs at ", port->rate(), " Gb/s instead of ",
                                expected.rate()));
      }
    }
  }

  const std::vector<Inventory>& inventories_;
  const std::vector<int> nodes_;
  const bool allow_uneven_;
  std::set<int>& eligible_;
  Report& report_;
};

}  // namespace

void CompareHardware(const std::vector<Inventory>& inventories, const std::set<int>& present,
                     bool allow_uneven, std::set<int>& eligible, Report& report) {
  NodesByValue by_model;
  for (const int node : present) {
    if (!report.nodes(node).gpus().empty()) by_model[ModelOf(report.nodes(node))].push_back(node);
  }
  for (const auto& [model, nodes] : by_model)
    HardwareComparison(inventories, nodes, allow_uneven, eligible, report).Run();
}

}  // namespace muster::check
