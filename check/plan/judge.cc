#include "check/plan/judge.h"

#include <numeric>

#include "base/error.h"
#include "base/host_list.h"
#include "check/common/findings.h"
#include "check/plan/blocked_nodes.h"
#include "check/plan/classification.h"
#include "check/plan/compare_inventories.h"
#include "check/plan/dial_targets.h"
#include "check/plan/evaluate_deep_results.h"
#include "check/plan/evaluate_nccl_network.h"
#include "check/plan/final_verdict.h"
#include "check/plan/find_nat.h"
#include "check/plan/missing_hosts.h"
#include "check/plan/round_planner.h"
#include "check/plan/round_runner.h"
#include "check/plan/summarise_measurements.h"
#include "check/plan/test_results.h"

namespace muster::check {
namespace {

class Judge {
 public:
  Judge(Nodes& nodes, const Attendance& attendance, const Options& options)
      : nodes_(nodes),
        attendance_(attendance),
        options_(options),
        inventories_(static_cast<size_t>(attendance.node_count)),
        round_runner_(nodes, inventories_, report_) {}

  absl::StatusOr<Report> Run() {
    MUSTER_ASSIGN_OR_RETURN(std::set<int> eligible, CollectAndCompareInventories());
    const uint64_t seed = std::accumulate(
        attendance_.run_id.begin(), attendance_.run_id.end(), uint64_t{0},
        [](uint64_t sum, char c) { return sum * 131 + static_cast<unsigned char>(c); });
    TestHistory history = {std::move(eligible), seed, options_.all_pairs};
    for (const int node : options_.share_gpus ? std::set<int>() : history.nodes) {
      const std::string& clique = report_.nodes(node).nvlink_clique();
      if (!clique.empty()) history.cliques[node] = clique;
    }
    TestResults results(report_, std::move(history), options_);
    MUSTER_RETURN_IF_ERROR(RunTests(results));
    for (const auto& [node, lost_node] : nodes_.lost()) {
      if (blocked_.contains(node)) continue;
      if (Node& entry = *report_.mutable_nodes(node); entry.host().empty()) {
        entry.set_host(lost_node.host);
        entry.set_list_name(std::string(ShortHostName(lost_node.host)));
      }
      AddFinding(report_, MISSING, {node},
                 Failure("vanished during the check")
                     .Note(lost_node.reason)
                     .Hint("look at that host's output, and at its `dmesg`"));
    }
    ReportBlockedNodes(inventories_, blocked_, PresentNodes(), report_);
    FindMissingHosts(inventories_, attendance_.expected_hosts, options_.hosts_required,
                     attendance_.nodes_needed, report_);
    AddFinalVerdict(results, report_);
    AddMeasurements(results, options_, report_);
    return std::move(report_);
  }

 private:
  std::set<int> PresentNodes() const {
    std::set<int> present;
    for (int node = 0; node < attendance_.node_count; ++node) {
      if (!nodes_.lost().contains(node)) present.insert(present.end(), node);
    }
    return present;
  }

  Instruction Showing(const std::string& progress) const {
    Instruction instruction;
    instruction.set_progress(progress);
    instruction.set_backend(report_.backend());
    return instruction;
  }

  absl::Status CollectInventories(const Instruction& instruction) {
    MUSTER_ASSIGN_OR_RETURN(auto responses, nodes_.Ask(instruction, nullptr));
    for (auto& [node, response] : responses)
      inventories_[static_cast<size_t>(node)] = std::move(*response.mutable_inventory());
    return absl::OkStatus();
  }

  // Starts the report, and returns the nodes that are eligible for testing.
  absl::StatusOr<std::set<int>> CollectAndCompareInventories() {
    // Names are collected first, so that a node which dies while it probes its GPUs is still named
    // correctly.
    Instruction instruction = Showing("looking at this node");
    instruction.mutable_identify();
    MUSTER_RETURN_IF_ERROR(CollectInventories(instruction));
    if (!nodes_.lost().empty()) {
      MUSTER_ASSIGN_OR_RETURN(const auto blocked, nodes_.FetchBlocked());
      for (const auto& [node, identity] : blocked) {
        if (!nodes_.lost().contains(node)) continue;
        inventories_[static_cast<size_t>(node)] = identity;
        blocked_.insert(node);
      }
    }
    instruction.mutable_take_inventory();
    MUSTER_RETURN_IF_ERROR(CollectInventories(instruction));
    std::set<int> eligible = CompareInventories(inventories_, PresentNodes(), options_, report_);
    if (report_.backend() == "nccl" && options_.share_gpus) {
      report_.add_warnings(
          "with --share-gpus all traffic goes through sockets, so the bandwidths mean nothing");
    }
    return eligible;
  }

  absl::Status RunTests(TestResults& results) {
    const bool deep = options_.deep && !results.history().nodes.empty();
    if (deep) {
      MUSTER_RETURN_IF_ERROR(
          RunDeepStage(results, "each GPU under load", &Instruction::mutable_load_gpus));
      MUSTER_RETURN_IF_ERROR(
          RunDeepStage(results, "copies to and between GPUs", &Instruction::mutable_test_copies));
    }
    MUSTER_RETURN_IF_ERROR(RunRounds(results, /*single_node_only=*/true));
    if (report_.backend() == "nccl") {
      std::set<int> eligible = Classification(results.history()).undecided;
      const std::set<int> before = eligible;
      EvaluateNcclNetworks(inventories_, round_runner_.transports(), options_, eligible, report_);
      for (const int node : before) {
        if (!eligible.contains(node)) results.Drop(node);
      }
    }
    MUSTER_RETURN_IF_ERROR(TestConnectivity(results));
    MUSTER_RETURN_IF_ERROR(RunRounds(results, /*single_node_only=*/false));
    if (!deep) return absl::OkStatus();
    // Nodes that were dropped during the tests take part in this, since their counters may say why
    // they failed.
    Instruction instruction = Showing("reading the error counters");
    instruction.mutable_compare_counters();
    MUSTER_ASSIGN_OR_RETURN(auto responses, nodes_.Ask(instruction, nullptr));
    EvaluateDeepResults(TakeEach(responses, &Response::mutable_deep), report_);
    return absl::OkStatus();
  }

  // Gives `task` to the nodes that are still eligible, evaluates their results, and drops those
  // that failed.
  absl::Status RunDeepStage(TestResults& results, const std::string& title,
                            v1::Empty* (Instruction::*task)()) {
    Instruction common = Showing(title);
    common.set_log_line("deep: " + title);
    const auto give_task = [&](int node, Instruction& instruction) {
      if (results.history().nodes.contains(node)) (instruction.*task)();
    };
    MUSTER_ASSIGN_OR_RETURN(auto responses, nodes_.Ask(common, give_task));
    EvaluateDeepResults(TakeEach(responses, &Response::mutable_deep), report_);
    for (const auto& [node, response] : responses) {
      if (report_.nodes(node).blamed() || report_.nodes(node).verdict() == BAD_SOFTWARE)
        results.Drop(node);
    }
    return absl::OkStatus();
  }

  // Runs rounds until the planner has no more. With `single_node_only`, it stops before the first
  // round of any other kind.
  absl::Status RunRounds(TestResults& results, bool single_node_only) {
    while (true) {
      for (const auto& [node, lost_node] : nodes_.lost()) results.Drop(node);
      const Round round = PlanNextRound(results.history());
      if (round.tests.empty() || (single_node_only && round.kind != Round::Kind::kSingleNode))
        return absl::OkStatus();
      MUSTER_ASSIGN_OR_RETURN(std::vector<TestRecord> records,
                              round_runner_.Run(round, results.history().rounds.size() + 1));
      results.AddRound(round, std::move(records));
    }
  }

  absl::Status TestConnectivity(TestResults& results) {
    const std::vector<int> nodes(results.history().nodes.begin(), results.history().nodes.end());
    if (nodes.size() < 2) return absl::OkStatus();
    report_.set_links_dialled(static_cast<uint32_t>(CountDialledPairs(nodes.size())));
    const auto targets = [&nodes](int node) { return DialTargets(nodes, node); };
    MUSTER_ASSIGN_OR_RETURN(const auto shared,
                            round_runner_.Dial(Showing("dialling the other nodes"), targets));
    for (const int node : FindNodesBehindNat(inventories_, nodes, shared, report_))
      results.Drop(node);
    for (const auto& [node, dials] : shared) {
      for (const DialFailures::Failure& failure : dials.failures()) {
        if (failure.node() >= inventories_.size()) continue;
        results.AddDialFailure(node, static_cast<int>(failure.node()), failure.problem());
      }
    }
    return absl::OkStatus();
  }

  Nodes& nodes_;
  const Attendance& attendance_;
  const Options& options_;
  std::vector<Inventory> inventories_;
  // The nodes that left because large packets did not pass between them and the store.
  std::set<int> blocked_;
  Report report_;
  RoundRunner round_runner_;
};

}  // namespace

absl::StatusOr<Report> JudgeNodes(Nodes& nodes, const Attendance& attendance,
                                  const Options& options) {
  return Judge(nodes, attendance, options).Run();
}

}  // namespace muster::check
