#include "check/verdict.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/host_list.h"
#include "base/text.h"
#include "check/findings.h"

namespace muster::check {
namespace {

constexpr size_t kEvidenceLinesMax = 6;

using Selector = std::function<bool(Round::Kind, const std::vector<int>& nodes)>;

bool Holds(const std::vector<int>& nodes, int node) {
  return std::binary_search(nodes.begin(), nodes.end(), node);
}

bool IsPairRound(Round::Kind kind) {
  return kind == Round::Kind::kPairs || kind == Round::Kind::kLinks;
}

class Judge {
 public:
  Judge(const Dossier& dossier, Report& report)
      : dossier_(dossier), evidence_(dossier.evidence()), standing_(evidence_), report_(report) {}

  void Run() {
    JudgeEachNode();
    JudgeUnsettled();
    JudgeEachLink();
    JudgeWhole();
    AddMeasurements();
    AddLists();
  }

 private:
  template <typename Visit>
  void ForEachTest(Visit visit) const {
    for (size_t r = 0; r < evidence_.rounds.size(); ++r) {
      const Round& round = evidence_.rounds[r];
      for (size_t t = 0; t < round.tests.size(); ++t)
        visit(round.kind, round.tests[t], dossier_.records()[r][t]);
    }
  }

  // `error`, with what went wrong in the chosen tests. Their own hint is the better one.
  Error WithEvidence(Error error, const Selector& chosen) const {
    std::vector<std::string> lines;
    std::string hint;
    const auto add = [&lines](std::string line) {
      if (lines.size() < kEvidenceLinesMax && std::count(lines.begin(), lines.end(), line) == 0)
        lines.push_back(std::move(line));
    };
    ForEachTest([&](Round::Kind kind, const Round::Test& test, const TestRecord& record) {
      if (test.outcome == Outcome::kPass || !chosen(kind, test.nodes)) return;
      const std::string who = NameNodes(report_, test.nodes);
      if (test.outcome == Outcome::kSlow)
        add(absl::StrCat(who, ": ", FormatBandwidth(record.busbw), ", where ", record.yardstick));
      for (const std::string& failure : record.failures) add(failure);
      if (hint.empty()) hint = record.hint;
    });
    for (const auto& [pair, problem] : dossier_.dial_failures()) {
      if (!lines.empty() || !chosen(Round::Kind::kLinks, {pair.first, pair.second})) continue;
      add(problem.message());
      hint = problem.hint();
    }
    for (std::string& line : lines) error.Note(std::move(line));
    return hint.empty() ? error : error.Hint(hint);
  }

  // The GPUs of `node` that failed first-hand in each of its failed tests, unless that is all of
  // them.
  std::set<uint32_t> GuiltyGpus(int node, bool local) const {
    std::map<uint32_t, int> counts;
    int tests = 0;
    ForEachTest([&](Round::Kind kind, const Round::Test& test, const TestRecord& record) {
      if (test.outcome != Outcome::kFail || (kind == Round::Kind::kLocal) != local ||
          !record.failed_gpus.contains(node))
        return;
      ++tests;
      for (const uint32_t gpu : record.failed_gpus.at(node)) ++counts[gpu];
    });
    std::set<uint32_t> gpus;
    for (const auto& [gpu, count] : counts) {
      if (count >= tests) gpus.insert(gpu);
    }
    return static_cast<int>(gpus.size()) < report_.nodes(node).gpus_size() ? gpus
                                                                           : std::set<uint32_t>();
  }

  void Convict(int node, bool slow, bool local) {
    const std::set<uint32_t> gpus = GuiltyGpus(node, local);
    std::string headline =
        absl::StrCat(slow ? "slow " : "fails ",
                     local ? "within itself" : "with every partner, though they pass with others");
    if (gpus.size() == 1) absl::StrAppend(&headline, " (GPU ", *gpus.begin(), ")");
    const Error error = WithEvidence(
        Failure(headline).Hint(
            local ? "look at `nvidia-smi` and `dmesg` on that host"
                  : "leave it out, and check its network card, cable and switch port"),
        [&](Round::Kind kind, const std::vector<int>& nodes) {
          return (local ? kind == Round::Kind::kLocal : IsPairRound(kind)) && Holds(nodes, node);
        });
    AddFinding(report_, slow ? SLOW : BAD_NODE, {node}, error)
        .mutable_gpus()
        ->Assign(gpus.begin(), gpus.end());
    condemned_.insert(node);
  }

  void JudgeEachNode() {
    for (const auto& [node, slow] : standing_.failed_alone) Convict(node, slow, /*local=*/true);
    for (const auto& [node, slow] : standing_.convicted) Convict(node, slow, /*local=*/false);
  }

  void JudgeUnsettled() {
    const std::vector<int> nodes(standing_.unsettled.begin(), standing_.unsettled.end());
    Tally tally;
    for (const auto& [pair, each] : standing_.pairs) {
      if (!Holds(nodes, pair.first) && !Holds(nodes, pair.second)) continue;
      tally.failures += each.failures;
      tally.slows += each.slows;
    }
    // The one node that is left has had nobody to be tested with.
    lone_survivor_ = nodes.size() == 1 && standing_.cleared.empty() && tally.bad() == 0;
    if (nodes.empty() || lone_survivor_) return;
    const bool all_slow = tally.failures == 0 && tally.slows > 0 && standing_.cleared.empty();
    Error error = Failure("the rounds ran out before these were cleared or convicted")
                      .Hint("check them again beside two nodes that are known to be good");
    if (all_slow) {
      error = Failure("every pair is slow").Hint("suspect the fabric, or a setting that all share");
    } else if (standing_.cleared.empty() && nodes.size() == 2) {
      error = Failure(
                  "each works alone, but they fail together, and no third node can say which is at "
                  "fault")
                  .Hint("check them again with a third node");
    } else if (standing_.cleared.empty()) {
      error = Failure("no pair passes")
                  .Hint("suspect a firewall, the fabric, or a setting that all share");
    }
    AddFinding(report_, all_slow ? SLOW : CANNOT_TELL, nodes,
               WithEvidence(error, [&](Round::Kind kind, const std::vector<int>& tested) {
                 return IsPairRound(kind) && (Holds(nodes, tested[0]) || Holds(nodes, tested[1]));
               }));
  }

  void AddLinkFinding(Verdict verdict, const Pair& pair, const Error& error) {
    const std::vector<int> ends = {pair.first, pair.second};
    Finding& finding = AddFinding(report_, verdict, {},
                                  WithEvidence(error, [&ends](Round::Kind kind, const auto& nodes) {
                                    return IsPairRound(kind) && nodes == ends;
                                  }));
    finding.set_message(absl::StrCat(NameNodes(report_, {pair.first}), " <-> ",
                                     NameNodes(report_, {pair.second}), ": ", finding.message()));
    for (const int node : ends) finding.add_hosts(report_.nodes(node).host());
  }

  void JudgeEachLink() {
    const std::string path = "check the switches and firewall rules between the two";
    for (const auto& [pair, slow] : standing_.bad_links) {
      AddLinkFinding(slow ? SLOW : BAD_LINK, pair,
                     Failure(absl::StrCat("the link ", slow ? "is slow" : "fails",
                                          " each time, though both ends pass with others"))
                         .Hint(path));
    }
    for (const Pair& pair : standing_.flaky_links) {
      AddLinkFinding(FLAKY, pair,
                     Failure("the pair failed, and also passed")
                         .Hint("run the check again; if it recurs, " + path));
    }
    for (const Pair& pair : standing_.doubtful_links) {
      AddLinkFinding(CANNOT_TELL, pair,
                     Failure("the rounds ran out before the link was retested").Hint(path));
    }
  }

  void JudgeWhole() {
    const std::vector<int> group = standing_.Group();
    const auto chosen = [&group](Round::Kind kind, const std::vector<int>& nodes) {
      return kind == Round::Kind::kWhole && nodes == group;
    };
    Tally tally;
    ForEachTest([&](Round::Kind kind, const Round::Test& test, const TestRecord& /*record*/) {
      if (chosen(kind, test.nodes)) tally.Add(test.outcome);
    });
    if (group.size() < 2 || (tally.passes > 0 && tally.failures == 0)) return;
    if (tally.passes > 0) {
      AddFinding(report_, FLAKY, {},
                 WithEvidence(
                     Failure("the whole group failed, and then passed").Hint("run the check again"),
                     chosen));
      return;
    }
    const bool slow = tally.failures == 0 && tally.slows > 0;
    AddFinding(
        report_, slow ? SLOW : CANNOT_TELL, group,
        WithEvidence(Failure(slow ? "slow only at scale" : "fails only at scale")
                         .Hint("every pair that was tried passes; --all-pairs tries them all"),
                     chosen));
    group_failed_ = true;
  }

  void AddMeasurements() {
    std::map<Pair, Link> links;
    std::set<std::string> warnings;
    ForEachTest([&](Round::Kind kind, const Round::Test& test, const TestRecord& record) {
      warnings.insert(record.warnings.begin(), record.warnings.end());
      if (IsPairRound(kind)) {
        Link& link = links[{test.nodes[0], test.nodes[1]}];
        link.set_busbw(std::max(link.busbw(), record.busbw));
        return;
      }
      if (kind == Round::Kind::kLocal)
        report_.mutable_nodes(test.nodes[0])->set_local_busbw(record.busbw);
      if (kind == Round::Kind::kLocal && standing_.local.size() > 1) return;
      report_.mutable_phases()->Assign(record.phases.begin(), record.phases.end());
      report_.set_group_size(0);
      for (const int node : test.nodes)
        report_.set_group_size(report_.group_size() + report_.nodes(node).workers());
    });
    std::erase_if(links,
                  [this](const auto& entry) { return !standing_.pairs.contains(entry.first); });
    report_.set_links_tested(static_cast<uint32_t>(links.size()));
    for (const Pair& pair : evidence_.failed_dials) links[pair];
    for (auto& [pair, link] : links) {
      Tally tally = standing_.pairs.contains(pair) ? standing_.pairs.at(pair) : Tally();
      tally.failures += static_cast<int>(evidence_.failed_dials.count(pair));
      link.set_a(static_cast<uint32_t>(pair.first));
      link.set_b(static_cast<uint32_t>(pair.second));
      link.set_verdict(tally.failures > 0 ? (tally.passes > 0 ? FLAKY : BAD_LINK)
                                          : (tally.passes > 0 ? HEALTHY : SLOW));
      *report_.add_links() = link;
    }
    for (const std::string& warning : warnings) report_.add_warnings(warning);
    const auto count = static_cast<uint64_t>(report_.nodes_size());
    report_.set_links_possible(static_cast<uint32_t>(count * (count - 1) / 2));
    report_.set_rounds(static_cast<uint32_t>(evidence_.rounds.size()));
  }

  void AddLists() {
    const std::vector<int> group = standing_.Group();
    std::vector<std::string> good;
    std::vector<std::string> bad;
    for (int index = 0; Node & node : *report_.mutable_nodes()) {
      node.set_verdict(std::max(node.verdict(), HEALTHY));
      node.set_usable((Holds(group, index) && !group_failed_) ||
                      (lone_survivor_ && standing_.unsettled.contains(index)));
      const bool end_of_bad_link = standing_.cleared.contains(index) && !Holds(group, index);
      const std::string name(ShortHostName(node.host()));
      if (node.usable()) good.push_back(name);
      if (node.verdict() >= BAD_NODE || condemned_.contains(index) || end_of_bad_link)
        bad.push_back(name);
      ++index;
    }
    auto& findings = *report_.mutable_findings();
    std::stable_sort(
        findings.pointer_begin(), findings.pointer_end(),
        [](const Finding* a, const Finding* b) { return a->verdict() > b->verdict(); });
    for (const Finding& finding : findings) {
      if (finding.verdict() != MISSING) continue;
      for (const std::string& host : finding.hosts()) bad.emplace_back(ShortHostName(host));
    }
    report_.set_good_hosts(FoldHosts(good));
    report_.set_bad_hosts(FoldHosts(bad));
    report_.set_verdict(findings.empty() ? HEALTHY : findings[0].verdict());
    report_.set_passed(findings.empty());
  }

  const Dossier& dossier_;
  const Evidence& evidence_;
  const Standing standing_;
  Report& report_;
  std::set<int> condemned_;
  bool lone_survivor_ = false;
  bool group_failed_ = false;
};

}  // namespace

void Conclude(const Dossier& dossier, Report& report) { Judge(dossier, report).Run(); }

}  // namespace muster::check
