#include "check/run/run_check.h"

#include <unistd.h>

#include <future>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/fd.h"
#include "base/host_list.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/time.h"
#include "check/assembly.h"
#include "check/comparison.h"
#include "check/deep/judge.h"
#include "check/deep/stages.h"
#include "check/findings.h"
#include "check/measurements.h"
#include "check/network_choice.h"
#include "check/node_names.h"
#include "check/reach.h"
#include "check/run/take_inventory.h"
#include "check/trial.h"
#include "check/verdict.h"
#include "gpu/software_fault.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

// How much longer than a test's timeout another node may take to kill its workers and report.
constexpr absl::Duration kReportMargin = absl::Seconds(20);
// Each node dials this many on either side of it, so up to 33 nodes all dial each other.
constexpr size_t kDialReach = 16;
// Among so few nodes, one round may pair each fast node with a slow one, and show no fast pair.
constexpr size_t kAllPairsNodesMax = 5;

std::string DescribeRound(const Round& round) {
  const size_t tests = round.tests.size() - (round.tests.back().control ? 1 : 0);
  switch (round.kind) {
    case Round::Kind::kLocal:
      return Count(tests, "node") + (tests == 1 ? " alone" : ", each alone");
    case Round::Kind::kPairs:
      return Count(tests, "pair");
    case Round::Kind::kLinks:
      return Count(tests, "link") + " in doubt";
    default:
      return Count(round.tests[0].nodes.size(), "node") + " together";
  }
}

class Checker {
 public:
  Checker(Client& client, const JoinOptions& join, const Options& options)
      : client_(client),
        join_(join),
        options_(options),
        me_(client.membership().value_or(Membership())),
        assembly_(client, me_,
                  (options.deep ? DeepTimeout(options)
                                : options.TimeoutOn(options.backend != Options::Backend::kTcp)) +
                      kReportMargin) {}

  ~Checker() { ShowProgress(""); }

  absl::StatusOr<Report> Run() {
    MUSTER_ASSIGN_OR_RETURN(std::set<int> fit, ShareInventories());
    const uint64_t seed = std::accumulate(
        me_.run_id.begin(), me_.run_id.end(), uint64_t{0},
        [](uint64_t sum, char c) { return sum * 131 + static_cast<unsigned char>(c); });
    const bool few = report_.backend() == "nccl" && fit.size() <= kAllPairsNodesMax;
    Evidence evidence = {std::move(fit), seed, options_.all_pairs || few};
    for (const int node : options_.share_gpus ? std::set<int>() : evidence.nodes) {
      const std::string& clique = report_.nodes(node).nvlink_clique();
      if (!clique.empty()) evidence.cliques[node] = clique;
    }
    Dossier dossier(report_, std::move(evidence), options_);
    const absl::Status status = Investigate(dossier);
    if (absl::IsUnavailable(status) || absl::IsDataLoss(status)) {
      return Error(status).During("cannot tell whether the nodes are healthy");
    }
    MUSTER_RETURN_IF_ERROR(status);
    for (const auto& [node, absence] : assembly_.vanished()) {
      if (Node& entry = *report_.mutable_nodes(node); entry.host().empty()) {
        entry.set_host(absence.host);
        entry.set_list_name(std::string(ShortHostName(absence.host)));
      }
      AddFinding(report_, MISSING, {node},
                 Failure("vanished during the check")
                     .Note(absence.how)
                     .Hint("look at that host's output, and at its `dmesg`"));
    }
    FindAbsentHosts(inventories_, join_.hosts, options_.hosts_required,
                    join_.world_size_min.value_or(join_.world_size.value_or(0)), report_);
    Conclude(dossier, report_);
    AddMeasurements(dossier, options_, report_);
    // The same on every node, as the rest of the report is.
    Phase mine;
    mine.set_seconds(absl::ToDoubleSeconds(Now() - started_));
    if (const auto times = assembly_.Share(mine); times.ok())
      report_.set_seconds(times->begin()->second.seconds());
    return report_;
  }

  bool leads() const { return me_.node_rank == *assembly_.present().begin(); }

 private:
  std::string AnswerOf(int node) const {
    return absl::StrCat("muster ", me_.run_id, " ", node, "\n");
  }

  absl::Status ShareInventory(const Inventory& mine) {
    MUSTER_ASSIGN_OR_RETURN(auto shared, assembly_.Share(mine));
    for (auto& [node, inventory] : shared)
      inventories_[static_cast<size_t>(node)] = std::move(inventory);
    return absl::OkStatus();
  }

  absl::StatusOr<std::set<int>> ShareInventories() {
    const double clock = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
    if (me_.node_count > 1) {
      MUSTER_ASSIGN_OR_RETURN(answerer_, Answerer::Start(Ip(), AnswerOf(me_.node_rank)));
    }
    ShowProgress("looking at this node");
    // Names go first, so that a node which dies while it probes its GPUs is still named rightly.
    const Inventory identity = Identify(join_.hosts);
    inventories_.resize(static_cast<size_t>(me_.node_count));
    MUSTER_RETURN_IF_ERROR(ShareInventory(identity));
    MUSTER_ASSIGN_OR_RETURN(Inventory mine, TakeInventory(options_));
    mine.MergeFrom(identity);
    mine.set_clock(clock);
    mine.set_port(answerer_ != nullptr ? answerer_->port() : 0);
    MUSTER_RETURN_IF_ERROR(ShareInventory(mine));
    std::set<int> fit = CompareInventories(inventories_, assembly_.present(), options_, report_);
    if (report_.backend() != "nccl") return fit;
    for (const char* variable : {"NCCL_COMM_ID", "NCCL_COMM_BLOCKING"}) {
      if (Env(variable)) PrintInfo(absl::StrCat("ignoring ", variable, " for this check"));
    }
    if (options_.share_gpus) {
      report_.add_warnings(
          "with --share-gpus all traffic goes through sockets, so the bandwidths mean nothing");
    }
    return fit;
  }

  absl::Status Investigate(Dossier& dossier) {
    const bool deep = options_.deep && !dossier.evidence().nodes.empty();
    std::vector<Counters> counters;
    const Inventory& mine = inventories_[static_cast<size_t>(me_.node_rank)];
    if (deep) {
      if (dossier.evidence().nodes.contains(me_.node_rank))
        counters = ReadCounters(mine.node(), options_);
      MUSTER_RETURN_IF_ERROR(RunDeepStage(dossier, "each GPU under load",
                                          [&] { return LoadEachGpu(mine.node(), options_); }));
      MUSTER_RETURN_IF_ERROR(RunDeepStage(dossier, "copies to and between GPUs",
                                          [&] { return TestEachCopy(options_); }));
    }
    MUSTER_RETURN_IF_ERROR(PlayRounds(dossier, /*only_alone=*/true));
    if (report_.backend() == "nccl") {
      std::set<int> fit = Standing(dossier.evidence()).unsettled;
      const std::set<int> before = fit;
      JudgeNetworkChoices(inventories_, transports_, options_, fit, report_);
      for (const int node : before) {
        if (!fit.contains(node)) dossier.Drop(node);
      }
    }
    MUSTER_RETURN_IF_ERROR(DialAround(dossier));
    MUSTER_RETURN_IF_ERROR(PlayRounds(dossier, /*only_alone=*/false));
    if (!deep) return absl::OkStatus();
    // Nodes that a test has dropped take part again, since their counters may say why they failed.
    ShowProgress("reading the error counters");
    MUSTER_ASSIGN_OR_RETURN(
        const auto changes,
        assembly_.Share(counters.empty()
                            ? DeepResults()
                            : CompareCounters(counters, ReadCounters(mine.node(), options_))));
    JudgeDeepResults(changes, report_);
    return absl::OkStatus();
  }

  absl::Status RunDeepStage(Dossier& dossier, const std::string& title,
                            const std::function<DeepResults()>& run) {
    if (!live_) PrintInfo("deep: " + title);
    ShowProgress(title);
    MUSTER_ASSIGN_OR_RETURN(
        const auto results,
        assembly_.Share(dossier.evidence().nodes.contains(me_.node_rank) ? run() : DeepResults()));
    JudgeDeepResults(results, report_);
    for (const auto& [node, result] : results) {
      if (report_.nodes(node).blamed() || report_.nodes(node).verdict() == BAD_SOFTWARE)
        dossier.Drop(node);
    }
    return absl::OkStatus();
  }

  absl::Status PlayRounds(Dossier& dossier, bool only_alone) {
    while (true) {
      for (const auto& [node, absence] : assembly_.vanished()) dossier.Drop(node);
      const Round round = PlanNextRound(dossier.evidence());
      if (round.tests.empty() || (only_alone && round.kind != Round::Kind::kLocal))
        return absl::OkStatus();
      MUSTER_ASSIGN_OR_RETURN(std::vector<TestRecord> records,
                              Play(round, dossier.evidence().rounds.size() + 1));
      dossier.AddRound(round, std::move(records));
    }
  }

  absl::StatusOr<std::map<int, Dials>> DialAndShare(const std::set<int>& targets) {
    std::map<int, std::future<absl::Status>> calls;
    for (const int node : targets) {
      calls[node] = std::async(std::launch::async, Dial,
                               std::cref(inventories_[static_cast<size_t>(me_.node_rank)]),
                               std::cref(inventories_[static_cast<size_t>(node)]), AnswerOf(node));
    }
    Dials dials;
    for (auto& [node, call] : calls) {
      const absl::Status status = call.get();
      if (status.ok()) continue;
      Dials::Failure& failure = *dials.add_failures();
      failure.set_node(static_cast<uint32_t>(node));
      *failure.mutable_problem() = ToProblem(status);
      failure.set_software_fault(gpu::IsSoftwareFault(status));
    }
    return assembly_.Share(dials);
  }

  absl::Status DialAround(Dossier& dossier) {
    const std::vector<int> nodes(dossier.evidence().nodes.begin(), dossier.evidence().nodes.end());
    const size_t count = nodes.size();
    if (count < 2) return absl::OkStatus();
    report_.set_links_dialled(
        static_cast<uint32_t>(std::min(count * kDialReach, count * (count - 1) / 2)));
    ShowProgress("dialling the other nodes");
    const auto place =
        static_cast<size_t>(std::find(nodes.begin(), nodes.end(), me_.node_rank) - nodes.begin());
    std::set<int> targets;
    for (size_t step = 1; place < count && step <= std::min(kDialReach, count - 1); ++step) {
      targets.insert({nodes[(place + step) % count], nodes[(place + count - step) % count]});
    }
    MUSTER_ASSIGN_OR_RETURN(const auto shared, DialAndShare(targets));
    for (const auto& [node, dials] : shared) {
      for (const Dials::Failure& failure : dials.failures()) {
        if (failure.node() >= static_cast<uint32_t>(me_.node_count)) continue;
        dossier.AddDialFailure(node, static_cast<int>(failure.node()), failure.problem());
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<TestRecord>> Play(const Round& round, size_t number) {
    const std::string title = absl::StrCat("round ", number, ": ", DescribeRound(round));
    if (!live_) PrintInfo(title);
    ShowProgress(title);
    const auto mine =
        std::find_if(round.tests.begin(), round.tests.end(), [this](const Round::Test& test) {
          return std::binary_search(test.nodes.begin(), test.nodes.end(), me_.node_rank);
        });
    std::vector<TestRecord> records(round.tests.size());
    // A pair that cannot even dial fails at once, and with a better reason than NCCL would give.
    if (IsPairRound(round.kind)) {
      std::set<int> partner;
      if (mine != round.tests.end()) partner = {mine->nodes[0] + mine->nodes[1] - me_.node_rank};
      MUSTER_ASSIGN_OR_RETURN(auto dials, DialAndShare(partner));
      for (size_t i = 0; i < records.size(); ++i) {
        for (const int node : round.tests[i].nodes) {
          if (!dials.contains(node)) records[i].failures.emplace_back("a node vanished");
          for (const Dials::Failure& failure : dials[node].failures()) {
            records[i].software_fault = failure.software_fault() &&
                                        (records[i].failures.empty() || records[i].software_fault);
            records[i].failures.push_back(failure.problem().message());
            records[i].hint = failure.problem().hint();
          }
        }
      }
    }

    NodeResult result;
    std::optional<Trial> trial;
    if (mine != round.tests.end() &&
        records[static_cast<size_t>(mine - round.tests.begin())].failures.empty()) {
      trial = {round.kind, round.thorough, mine->nodes, client_.address(),
               absl::StrCat(client_.job(), "/", me_.run_id, "/", number, ".", mine->nodes[0])};
      MUSTER_ASSIGN_OR_RETURN(trial->token, client_.TokenFor(trial->job));
      result = RunWorkers(*trial, title);
    }
    MUSTER_ASSIGN_OR_RETURN(const auto results, assembly_.Share(result));
    for (const auto& [node, each] : results) {
      RecordNetwork(each.transport(), *report_.mutable_nodes(node));
      if (round.kind == Round::Kind::kLocal && !each.workers().empty())
        transports_[node] = each.transport();
    }
    if (trial && trial->nodes[0] == me_.node_rank) {
      // The workers' job would only clutter `muster status`.
      absl::StatusOr<Client> client =
          Client::Create({trial->store, trial->job, absl::Seconds(1), nullptr, trial->token});
      if (client.ok()) client->Reset(/*force=*/true).IgnoreError();
    }
    for (size_t i = 0; i < records.size(); ++i) {
      if (records[i].failures.empty())
        records[i] = RecordTest(report_, round.tests[i].nodes, results);
    }
    return records;
  }

  NodeResult RunWorkers(const Trial& trial, const std::string& title) {
    const auto result = RunCrew(Assign(options_, report_, trial, me_.node_rank),
                                options_.TimeoutOn(report_.backend() == "nccl"), [&] {
                                  ShowProgress(title);
                                  return assembly_.AnyLost(trial.nodes)
                                             ? absl::AbortedError("a node of the test vanished")
                                             : absl::OkStatus();
                                });
    if (result.ok()) return *result;
    NodeResult failed;
    failed.add_workers()->set_current_phase("start-up");
    *failed.mutable_workers(0)->mutable_failure() = ToProblem(result.status());
    return failed;
  }

  // Redraws one line on a terminal. Empty text clears it.
  void ShowProgress(const std::string& text) const {
    if (!live_) return;
    WriteAll(STDERR_FILENO,
             text.empty() ? "\x1b[K"
                          : absl::StrCat("\x1b[Kchecking, ", absl::ToInt64Seconds(Now() - started_),
                                         "s: ", text, "\r"));
  }

  Client& client_;
  const JoinOptions& join_;
  const Options& options_;
  const Membership me_;
  const absl::Time started_ = Now();
  const bool live_ = IsScreen(STDERR_FILENO);
  Assembly assembly_;
  std::unique_ptr<Answerer> answerer_;
  std::vector<Inventory> inventories_;
  // By node, from its last test alone.
  std::map<int, Transport> transports_;
  Report report_;
};

void File(const Report& report, const Client& member, const std::string& job) {
  Report summary = report;
  summary.clear_nodes();
  summary.clear_links();
  absl::StatusOr<Client> client = Client::Create(
      {member.address(), job, absl::Seconds(1), nullptr, member.TokenFor(job).value_or("")});
  if (client.ok()) client->Set(kVerdictKey, ToJson(summary)).IgnoreError();
}

}  // namespace

JoinOptions WithAgreement(JoinOptions join, const Options& options) {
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
  if (checker.leads()) File(report, client, job);
  return report;
}

}  // namespace muster::check
