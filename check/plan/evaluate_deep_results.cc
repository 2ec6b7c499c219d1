#include "check/plan/evaluate_deep_results.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "check/common/findings.h"
#include "check/common/formatting.h"
#include "check/common/probe_results.h"

namespace muster::check {
namespace {

constexpr size_t kExamplesMax = 4;

struct Entry {
  int node;
  DeepResult result;

  const Probe& probe() const { return result.probe(); }
  void Fail(std::string detail, std::string hint) {
    result.mutable_probe()->set_result(Probe::FAILED);
    result.mutable_probe()->set_detail(std::move(detail));
    result.mutable_probe()->set_hint(std::move(hint));
  }
};

// Evaluates the results of one test on one model of GPU.
class DeepTestEvaluator {
 public:
  DeepTestEvaluator(std::vector<Entry>& entries, Report& report)
      : entries_(entries), report_(report) {}

  void Run() {
    CompareDigests();
    CompareSpeeds();
    for (const Entry& entry : entries_)
      *report_.mutable_nodes(entry.node)->add_probes() = entry.probe();
    for (const Entry* entry : With(Probe::WARNING))
      AddWarning(report_, {entry->node}, Failure(Describe(*entry)).Hint(entry->probe().hint()));
    std::vector<Entry*> failed = With(Probe::FAILED);
    std::vector<Entry*> software;
    std::copy_if(failed.begin(), failed.end(), std::back_inserter(software),
                 [](const Entry* entry) { return entry->probe().software(); });
    std::erase_if(failed, [](const Entry* entry) { return entry->probe().software(); });
    AddSharedFinding(BAD_SOFTWARE, software, "the test cannot run", "");
    if (With(Probe::PASSED).empty() && With(Probe::WARNING).empty()) {
      AddSharedFinding(CANNOT_TELL, failed,
                       "nothing that ran this test passed it, so the test itself may be at fault",
                       "check again beside a GPU of this model that is known to be good");
    } else {
      Blame(failed);
    }
  }

 private:
  std::vector<Entry*> With(Probe::Result result) const {
    std::vector<Entry*> chosen;
    for (Entry& entry : entries_) {
      if (entry.probe().result() == result) chosen.push_back(&entry);
    }
    return chosen;
  }

  std::string Describe(const Entry& entry) const {
    const Node& node = report_.nodes(entry.node);
    return absl::StrCat(DescribeProbe(node, entry.probe()),
                        entry.result.has_peer() ? "; the copy went to " : "",
                        entry.result.has_peer() ? NameGpu(node, entry.result.peer()) : "");
  }

  // Fails the GPUs whose results differ from the majority's. If there is no majority, it reports
  // that and blames none. A slow GPU makes fewer runs than the others, so each run is compared
  // among the GPUs that made it.
  void CompareDigests() {
    for (int run = 0;; ++run) {
      std::map<uint64_t, std::vector<Entry*>> by_digest;
      size_t voters = 0;
      for (Entry* entry : With(Probe::PASSED)) {
        if (run >= entry->result.digests_size()) continue;
        by_digest[entry->result.digests(run)].push_back(entry);
        ++voters;
      }
      if (voters == 0) return;
      const bool decided = std::any_of(by_digest.begin(), by_digest.end(), [&](const auto& group) {
        return 2 * group.second.size() > voters;
      });
      std::vector<Entry*> outvoted;
      for (const auto& [digest, group] : by_digest) {
        if (2 * group.size() <= voters) outvoted.insert(outvoted.end(), group.begin(), group.end());
      }
      for (Entry* entry : outvoted) {
        entry->Fail(decided ? "it miscalculates: its results differ from most GPUs of its model"
                            : "its results differ from another GPU's",
                    "do not train on this GPU; replace it");
      }
      if (decided) continue;
      AddSharedFinding(CANNOT_TELL, outvoted, "GPUs disagree, and no majority says which is right",
                       "check again with more GPUs of this model");
      undecided_.insert(outvoted.begin(), outvoted.end());
    }
  }

  bool HasOtherUsers(const Entry& entry) const {
    const auto& probes = report_.nodes(entry.node).probes();
    return std::any_of(probes.begin(), probes.end(), [&entry](const Probe& probe) {
      return probe.name() == kOtherUsersProbe && probe.result() == Probe::WARNING &&
             probe.gpu() == entry.probe().gpu();
    });
  }

  void SkipSpeed(const Entry& entry, const char* reason) {
    AddProbe(*report_.mutable_nodes(entry.node), "the speed of " + entry.probe().name(),
             Probe::SKIPPED, reason)
        .set_gpu(entry.probe().gpu());
  }

  void CompareSpeeds() {
    std::vector<Entry*> timed = With(Probe::PASSED);
    std::erase_if(timed, [](const Entry* entry) { return entry->result.speed() <= 0; });
    if (timed.empty()) return;
    std::sort(timed.begin(), timed.end(),
              [](const Entry* a, const Entry* b) { return a->result.speed() < b->result.speed(); });
    GpuSpeed& summary = *report_.add_gpu_speeds();
    summary.set_test(
        absl::StrCat(timed[0]->probe().name(), ", ", ModelOf(report_.nodes(timed[0]->node))));
    summary.set_unit(timed[0]->result.unit());
    summary.set_count(static_cast<uint32_t>(timed.size()));
    summary.set_lowest(timed.front()->result.speed());
    summary.set_median(timed[timed.size() / 2]->result.speed());
    summary.set_highest(timed.back()->result.speed());

    std::map<std::string, std::vector<Entry*>> by_class;
    for (Entry* entry : timed) {
      if (HasOtherUsers(*entry)) {
        SkipSpeed(*entry, "other processes use the GPU");
      } else {
        by_class[entry->result.speed_class()].push_back(entry);
      }
    }
    for (const auto& [name, group] : by_class) {
      if (group.size() == 1)
        SkipSpeed(*group[0], "there is no other GPU of its model to compare it with");
      // The baseline is the upper quartile, which is a healthy GPU's speed even if most GPUs are
      // slow.
      const double usual = group[group.size() * 3 / 4]->result.speed();
      for (Entry* entry : group) {
        DeepResult& result = entry->result;
        if (result.speed() >= usual * result.slow_share()) continue;
        result.set_slow(true);
        entry->Fail(absl::StrFormat("%.4g %s, where others reach %.4g", result.speed(),
                                    result.unit(), usual),
                    "look at its clocks, power limit and links in `nvidia-smi -q`");
      }
    }
  }

  // Adds one finding about all the nodes of `entries`, without blaming any. If `hint` is empty, the
  // first entry's hint is used.
  void AddSharedFinding(Verdict verdict, std::vector<Entry*> entries, const char* headline,
                        const std::string& hint) {
    std::erase_if(entries, [this](const Entry* entry) { return undecided_.contains(entry); });
    if (entries.empty()) return;
    Error error = Failure(absl::StrCat(entries[0]->probe().name(), ": ", headline));
    std::set<int> nodes;
    for (const Entry* entry : entries) {
      nodes.insert(entry->node);
      if (error.notes().size() < kExamplesMax)
        error.Note(absl::StrCat(NameNodes(report_, {entry->node}), ", ", Describe(*entry)));
    }
    AddFinding(report_, verdict, {nodes.begin(), nodes.end()},
               error.Hint(hint.empty() ? entries[0]->probe().hint() : hint));
  }

  void Blame(const std::vector<Entry*>& failed) {
    std::set<std::pair<int, uint32_t>> senders;
    std::set<std::pair<int, uint32_t>> receivers;
    for (const Entry* entry : failed) {
      senders.emplace(entry->node, entry->probe().gpu());
      if (entry->result.has_peer()) receivers.emplace(entry->node, entry->result.peer());
    }
    for (const Entry* entry : failed) {
      if (undecided_.contains(entry)) continue;
      std::set<uint32_t> gpus;
      if (entry->probe().has_gpu()) gpus.insert(entry->probe().gpu());
      if (entry->result.has_peer()) {
        // Either end of a copy may be at fault. Each GPU sends one copy and receives one, so a GPU
        // is named only if both of its copies failed and that is not true of the other end.
        gpus.insert(entry->result.peer());
        std::erase_if(gpus, [&](uint32_t gpu) {
          return !senders.contains({entry->node, gpu}) || !receivers.contains({entry->node, gpu});
        });
        if (gpus.size() > 1) gpus.clear();
      }
      BlameNode(report_, entry->result.slow() ? SLOW : BAD_NODE, entry->node, gpus,
                Failure(Describe(*entry)).Hint(entry->probe().hint()));
    }
  }

  std::vector<Entry>& entries_;
  Report& report_;
  // These entries already have a finding that blames no node.
  std::set<const Entry*> undecided_;
};

}  // namespace

void EvaluateDeepResults(const std::map<int, DeepResults>& results, Report& report) {
  // The results are grouped by test and by model of GPU.
  std::map<std::pair<std::string, std::string>, std::vector<Entry>> groups;
  for (const auto& [node, each] : results) {
    const Node& owner = report.nodes(node);
    for (const DeepResult& result : each.results()) {
      const Probe& probe = result.probe();
      // The GPUs were listed again for this stage, and the list may have changed.
      if (std::max(probe.gpu(), result.peer()) >= static_cast<uint32_t>(owner.gpus_size()))
        continue;
      const std::string model =
          probe.has_gpu() ? owner.gpus(static_cast<int>(probe.gpu())).name() : "";
      groups[{probe.name(), model}].push_back({node, result});
    }
  }
  for (auto& [key, entries] : groups) DeepTestEvaluator(entries, report).Run();
}

}  // namespace muster::check
