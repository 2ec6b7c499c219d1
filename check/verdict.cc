#include "check/verdict.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/host_list.h"
#include "base/rank_set.h"
#include "base/text.h"

namespace muster::check {
namespace {

// Gathers the hosts and ranks that have the same problem into one finding each.
class Findings {
 public:
  // `device` says which GPU, for a finding that turns out to be about one rank.
  void Add(const v1::Problem& problem, const std::string& host, const RankSet& ranks = {},
           const std::string& device = "") {
    const std::string key =
        absl::StrCat(problem.message(), "\n", absl::StrJoin(problem.notes(), "\n"));
    const auto [it, is_new] = index_.try_emplace(key, groups_.size());
    if (is_new) groups_.push_back({problem, {}, {}, device});
    groups_[it->second].hosts.insert(host);
    groups_[it->second].ranks.Add(ranks);
  }

  void AppendTo(Report& report) const {
    for (const Group& group : groups_) {
      std::string subject = FoldHosts({group.hosts.begin(), group.hosts.end()});
      if (!group.ranks.empty()) {
        subject = absl::StrCat(group.ranks.Describe(), " (", subject,
                               group.ranks.size() == 1 ? group.device : "", ")");
      }
      Finding& finding = *report.add_findings();
      finding.set_message(absl::StrCat(subject, ": ", group.problem.message()));
      *finding.mutable_notes() = group.problem.notes();
      finding.set_hint(group.problem.hint());
      finding.mutable_hosts()->Assign(group.hosts.begin(), group.hosts.end());
      finding.set_ranks(group.ranks.ToString());
    }
  }

 private:
  struct Group {
    v1::Problem problem;
    std::set<std::string> hosts;
    RankSet ranks;
    std::string device;
  };

  std::map<std::string, size_t> index_;
  std::vector<Group> groups_;
};

// How much a worker's failure says about its cause. Only the most telling ones are reported.
enum class Evidence { kNone, kCasualty, kWaited, kFirstHand };

Evidence Weigh(const Progress& worker) {
  if (!worker.has_failure()) return Evidence::kNone;
  if (worker.failure().code() == v1::Problem::PEER_FAILED) return Evidence::kCasualty;
  return worker.failure().code() == v1::Problem::TIMED_OUT ? Evidence::kWaited
                                                           : Evidence::kFirstHand;
}

void AddPhases(const std::vector<const Progress*>& workers, Report& report) {
  int finished = workers.front()->phases_size();
  for (const Progress* worker : workers) finished = std::min(finished, worker->phases_size());
  for (int i = 0; i < finished; ++i) {
    double total = 0;
    double slowest = 0;
    for (const Progress* worker : workers) {
      total += worker->phases(i).seconds();
      slowest = std::max(slowest, worker->phases(i).seconds());
    }
    Phase& phase = *report.add_phases() = workers.front()->phases(i);
    const double seconds =
        phase.bytes() > 0 ? total / static_cast<double>(workers.size()) : slowest;
    const double speed_up = phase.bytes() > 0 ? phase.seconds() / seconds : 0;
    phase.set_seconds(seconds);
    phase.set_algbw(phase.algbw() * speed_up);
    phase.set_busbw(phase.busbw() * speed_up);
  }
}

}  // namespace

Report JudgeInventories(const std::vector<Inventory>& inventories) {
  Report report;
  std::vector<std::string> gpu_hosts;
  for (const Inventory& inventory : inventories) {
    Node& node = *report.add_nodes() = inventory.node();
    node.set_first_rank(report.world_size());
    report.set_world_size(report.world_size() + node.workers());
    if (node.gpus_size() > 0) gpu_hosts.push_back(node.host());
  }
  report.set_backend(gpu_hosts.empty() ? "tcp" : "nccl");

  v1::Problem no_gpu;
  no_gpu.set_message("no GPU, though other nodes have them");
  no_gpu.add_notes("with GPUs: " + FoldHosts(gpu_hosts));
  no_gpu.set_hint(
      "look at `nvidia-smi` on that host, or leave it out; `--backend tcp` tests the network "
      "alone");
  Findings findings;
  for (const Inventory& inventory : inventories) {
    if (inventory.has_fault()) {
      findings.Add(inventory.fault(), inventory.node().host());
    } else if (!gpu_hosts.empty() && inventory.node().gpus_size() == 0) {
      findings.Add(no_gpu, inventory.node().host());
    }
  }
  findings.AppendTo(report);
  return report;
}

void JudgeResults(const std::vector<NodeResult>& results, Report& report) {
  std::vector<const Progress*> workers;
  Evidence best = Evidence::kNone;
  for (const NodeResult& result : results) {
    for (const Progress& worker : result.workers()) {
      workers.push_back(&worker);
      best = std::max(best, Weigh(worker));
    }
  }
  report.set_passed(best == Evidence::kNone);
  if (!workers.empty()) AddPhases(workers, report);

  Findings findings;
  for (int index = 0; const NodeResult& result : results) {
    Node& node = *report.mutable_nodes(index++);
    for (const Progress& worker : result.workers()) {
      node.add_worker_pids(worker.pid());
      if (!worker.teardown_trouble().empty()) {
        report.add_warnings(
            absl::StrCat("rank ", worker.rank(), " (", node.host(),
                         ") passed, but its teardown failed: ", worker.teardown_trouble()));
      }
      if (report.passed() || Weigh(worker) != best) continue;
      v1::Problem problem = worker.failure();
      problem.set_message(
          absl::StrCat("in phase ", Quoted(worker.current_phase()), ", ", problem.message()));
      const auto gpus = static_cast<uint32_t>(node.gpus_size());
      findings.Add(
          problem, node.host(), RankSet::Of(worker.rank()),
          gpus > 0 ? absl::StrCat(", GPU ", (worker.rank() - node.first_rank()) % gpus) : "");
    }
  }
  findings.AppendTo(report);
}

}  // namespace muster::check
