#include "check/run/run_check.h"

#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/host_list.h"
#include "base/time.h"
#include "check/common/findings.h"
#include "check/plan/blocked_nodes.h"
#include "check/plan/classification.h"
#include "check/plan/compare_error_counters.h"
#include "check/plan/compare_inventories.h"
#include "check/plan/dial_targets.h"
#include "check/plan/evaluate_deep_results.h"
#include "check/plan/evaluate_nccl_network.h"
#include "check/plan/final_verdict.h"
#include "check/plan/find_nat.h"
#include "check/plan/missing_hosts.h"
#include "check/plan/round_planner.h"
#include "check/plan/summarise_measurements.h"
#include "check/plan/test_results.h"
#include "check/probes/node_identity.h"
#include "check/run/connectivity.h"
#include "check/run/deep_stages.h"
#include "check/run/echo_server.h"
#include "check/run/node_group.h"
#include "check/run/progress_line.h"
#include "check/run/round_runner.h"
#include "check/run/store_path.h"
#include "check/run/take_inventory.h"
#include "client/credentials.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

// How much longer than a test's timeout another node may take to kill its workers and report.
constexpr absl::Duration kReportMargin = absl::Seconds(20);

// Takes this node through the stages of a check. Every node runs the same stages in step, and
// computes the same report from the results that they exchange.
class Checker {
 public:
  Checker(Client& client, const JoinOptions& join, const Options& options)
      : client_(client),
        join_(join),
        options_(options),
        me_(client.membership().value_or(Membership())),
        group_(client, me_,
               (options.deep ? DeepTimeout(options)
                             : options.TimeoutOn(options.backend != Options::Backend::kTcp)) +
                   kReportMargin),
        round_runner_(client, me_, options, group_, progress_, inventories_, report_) {}

  ~Checker() { progress_.Show(""); }

  absl::StatusOr<Report> Run() {
    MUSTER_ASSIGN_OR_RETURN(std::set<int> eligible, TakeAndCompareInventories());
    const uint64_t seed = std::accumulate(
        me_.run_id.begin(), me_.run_id.end(), uint64_t{0},
        [](uint64_t sum, char c) { return sum * 131 + static_cast<unsigned char>(c); });
    TestHistory history = {std::move(eligible), seed, options_.all_pairs};
    for (const int node : options_.share_gpus ? std::set<int>() : history.nodes) {
      const std::string& clique = report_.nodes(node).nvlink_clique();
      if (!clique.empty()) history.cliques[node] = clique;
    }
    TestResults results(report_, std::move(history), options_);
    const absl::Status status = RunTests(results);
    if (absl::IsUnavailable(status) || absl::IsDataLoss(status)) {
      return Error(status).During("cannot tell whether the nodes are healthy");
    }
    MUSTER_RETURN_IF_ERROR(status);
    for (const auto& [node, lost_node] : group_.lost()) {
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
    ReportBlockedNodes(inventories_, blocked_, group_.present(), report_);
    FindMissingHosts(inventories_, join_.hosts, options_.hosts_required,
                     join_.world_size_min.value_or(join_.world_size.value_or(0)), report_);
    AddFinalVerdict(results, report_);
    AddMeasurements(results, options_, report_);
    // Every node reports the first node's elapsed time, so that their reports are identical.
    Phase elapsed;
    elapsed.set_seconds(absl::ToDoubleSeconds(Now() - started_));
    if (const auto times = group_.AllGather(elapsed); times.ok())
      report_.set_seconds(times->begin()->second.seconds());
    return report_;
  }

  bool is_first_node() const { return me_.node_rank == *group_.present().begin(); }

 private:
  absl::Status ExchangeInventory(const Inventory& mine) {
    MUSTER_ASSIGN_OR_RETURN(auto shared, group_.AllGather(mine));
    for (auto& [node, inventory] : shared)
      inventories_[static_cast<size_t>(node)] = std::move(inventory);
    return absl::OkStatus();
  }

  // Takes this node's inventory, exchanges it with the others, and starts the report. Returns the
  // nodes that are eligible for testing.
  absl::StatusOr<std::set<int>> TakeAndCompareInventories() {
    const double clock = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
    if (me_.node_count > 1) {
      MUSTER_ASSIGN_OR_RETURN(echo_server_,
                              EchoServer::Start(Ip(), GreetingOf(me_, me_.node_rank)));
    }
    progress_.Show("looking at this node");
    // Names are exchanged first, so that a node which dies while it probes its GPUs is still named
    // correctly.
    const Inventory identity = IdentifyThisNode(join_.listed_as, me_.addresses, client_.address());
    inventories_.resize(static_cast<size_t>(me_.node_count));
    MUSTER_RETURN_IF_ERROR(TestPathToStore(client_, me_, identity, options_.credentials));
    MUSTER_RETURN_IF_ERROR(ExchangeInventory(identity));
    MUSTER_ASSIGN_OR_RETURN(const auto blocked, FetchBlockedNodes(client_, me_, group_));
    for (const auto& [node, inventory] : blocked) {
      inventories_[static_cast<size_t>(node)] = inventory;
      blocked_.insert(node);
    }
    MUSTER_ASSIGN_OR_RETURN(Inventory mine, TakeInventory(options_));
    mine.MergeFrom(identity);
    mine.set_clock(clock);
    mine.set_port(echo_server_ != nullptr ? echo_server_->port() : 0);
    MUSTER_RETURN_IF_ERROR(ExchangeInventory(mine));
    std::set<int> eligible = CompareInventories(inventories_, group_.present(), options_, report_);
    if (report_.backend() != "nccl") return eligible;
    for (const char* variable : {"NCCL_COMM_ID", "NCCL_COMM_BLOCKING"}) {
      if (Env(variable)) PrintInfo(absl::StrCat("ignoring ", variable, " for this check"));
    }
    if (options_.share_gpus) {
      report_.add_warnings(
          "with --share-gpus all traffic goes through sockets, so the bandwidths mean nothing");
    }
    return eligible;
  }

  absl::Status RunTests(TestResults& results) {
    const bool deep = options_.deep && !results.history().nodes.empty();
    std::vector<Counters> counters;
    const Inventory& mine = inventories_[static_cast<size_t>(me_.node_rank)];
    if (deep) {
      if (results.history().nodes.contains(me_.node_rank))
        counters = ReadCounters(mine.node(), options_);
      MUSTER_RETURN_IF_ERROR(RunDeepStage(results, "each GPU under load",
                                          [&] { return RunLoadStage(mine.node(), options_); }));
      MUSTER_RETURN_IF_ERROR(RunDeepStage(results, "copies to and between GPUs",
                                          [&] { return RunCopyStage(options_); }));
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
    progress_.Show("reading the error counters");
    MUSTER_ASSIGN_OR_RETURN(
        const auto changes,
        group_.AllGather(counters.empty()
                             ? DeepResults()
                             : CompareCounters(counters, ReadCounters(mine.node(), options_))));
    EvaluateDeepResults(changes, report_);
    return absl::OkStatus();
  }

  // Calls `run` if this node is still eligible, evaluates all nodes' results, and drops the nodes
  // that failed.
  absl::Status RunDeepStage(TestResults& results, const std::string& title,
                            const std::function<DeepResults()>& run) {
    progress_.Announce(title, "deep: " + title);
    MUSTER_ASSIGN_OR_RETURN(
        const auto by_node,
        group_.AllGather(results.history().nodes.contains(me_.node_rank) ? run() : DeepResults()));
    EvaluateDeepResults(by_node, report_);
    for (const auto& [node, result] : by_node) {
      if (report_.nodes(node).blamed() || report_.nodes(node).verdict() == BAD_SOFTWARE)
        results.Drop(node);
    }
    return absl::OkStatus();
  }

  // Runs rounds until the planner has no more. With `single_node_only`, it stops before the first
  // round of any other kind.
  absl::Status RunRounds(TestResults& results, bool single_node_only) {
    while (true) {
      for (const auto& [node, lost_node] : group_.lost()) results.Drop(node);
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
    progress_.Show("dialling the other nodes");
    MUSTER_ASSIGN_OR_RETURN(const auto shared, DialAndGather(group_, me_, inventories_,
                                                             DialTargets(nodes, me_.node_rank)));
    for (const int node : FindNodesBehindNat(inventories_, nodes, shared, report_))
      results.Drop(node);
    for (const auto& [node, dials] : shared) {
      for (const DialFailures::Failure& failure : dials.failures()) {
        if (failure.node() >= static_cast<uint32_t>(me_.node_count)) continue;
        results.AddDialFailure(node, static_cast<int>(failure.node()), failure.problem());
      }
    }
    return absl::OkStatus();
  }

  Client& client_;
  const JoinOptions& join_;
  const Options& options_;
  const Membership me_;
  const absl::Time started_ = Now();
  const ProgressLine progress_{started_};
  NodeGroup group_;
  std::unique_ptr<EchoServer> echo_server_;
  std::vector<Inventory> inventories_;
  // The nodes that left because large packets did not pass between them and the store.
  std::set<int> blocked_;
  Report report_;
  RoundRunner round_runner_;
};

// Stores the report, without its nodes and links, under kVerdictKey in `job`. Errors are ignored,
// since the check itself is over.
void PublishSummary(const Report& report, const Client& member, const std::string& job,
                    const Credentials& credentials) {
  Report summary = report;
  summary.clear_nodes();
  summary.clear_links();
  absl::StatusOr<Client> client = Client::Create(WithCredentials(
      {member.address(), job, absl::Seconds(1), nullptr, member.TokenFor(job).value_or("")},
      credentials));
  if (client.ok()) client->Set(kVerdictKey, ToJson(summary)).IgnoreError();
}

}  // namespace

JoinOptions RequireSameOptions(JoinOptions join, const Options& options) {
  const auto or_default = [](const auto& value) {
    return value ? absl::StrCat(*value) : "the default";
  };
  join.agree = {{"--size", or_default(options.bytes)},
                {"--iterations", or_default(options.iterations)},
                {"--test-timeout",
                 options.test_timeout ? DescribeDuration(*options.test_timeout) : "the default"},
                {"--backend", options.backend == Options::Backend::kTcp ? "tcp" : "auto or nccl"},
                {"--all-pairs", options.all_pairs ? "yes" : "no"},
                {"--deep", options.deep ? "yes" : "no"},
                {"--allow-uneven", options.allow_uneven ? "yes" : "no"},
                {"--share-gpus", options.share_gpus ? "yes" : "no"},
                {"--min-busbw", or_default(options.busbw_min)},
                {"the sweep (-b, -e, -f)", absl::StrJoin(options.sweep, " ")}};
  join.fail_on_conflict = true;
  return join;
}

absl::StatusOr<Report> RunCheck(Client& client, const std::string& job, const JoinOptions& join,
                                const Options& options) {
  Checker checker(client, join, options);
  MUSTER_ASSIGN_OR_RETURN(Report report, checker.Run());
  if (checker.is_first_node()) PublishSummary(report, client, job, options.credentials);
  return report;
}

}  // namespace muster::check
