#include "check/plan/final_verdict.h"

#include <algorithm>
#include <functional>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/host_list.h"
#include "check/common/findings.h"
#include "check/common/formatting.h"
#include "check/plan/classification.h"
#include "check/plan/node_differences.h"
#include "check/plan/tests_by_node.h"

namespace muster::check {
namespace {

constexpr size_t kEvidenceLinesMax = 6;

// Returns whether the `absent` hosts must be listed with their domains. That is so if a node that
// joined is listed with its own, or if two hosts would otherwise have one name.
bool NeedsDomains(const Report& report, const std::vector<std::string>& absent) {
  const auto short_name = [](const std::string& host) {
    return absl::AsciiStrToLower(ShortHostName(host));
  };
  std::map<std::string, std::string> by_short_name;
  for (const std::string& host : absent) {
    if (!absl::EqualsIgnoreCase(by_short_name.emplace(short_name(host), host).first->second, host))
      return true;
  }
  return std::ranges::any_of(report.nodes(), [&](const Node& node) {
    return ShortHostName(node.list_name()) != node.list_name() ||
           by_short_name.contains(short_name(node.list_name())) ||
           by_short_name.contains(short_name(node.host()));
  });
}

// Some of the tests in which any of `nodes` took part.
struct TestFilter {
  std::vector<int> nodes;
  std::function<bool(Round::Kind, const std::vector<int>& tested)> accepts;
};

bool Contains(const std::vector<int>& nodes, int node) {
  return std::binary_search(nodes.begin(), nodes.end(), node);
}

// Returns a filter for the tests that include any of `nodes`. It accepts single-node tests if
// `local` is set, and otherwise pair tests.
TestFilter Involving(std::vector<int> nodes, bool local) {
  return {std::move(nodes), [local](Round::Kind kind, const std::vector<int>& /*tested*/) {
            return local ? kind == Round::Kind::kSingleNode : IsPairRound(kind);
          }};
}

class VerdictBuilder {
 public:
  VerdictBuilder(const TestResults& results, Report& report)
      : index_(results), history_(results.history()), classification_(history_), report_(report) {
    for (const int node : classification_.paths.at(Path::kClique).passed)
      cliques_with_passes_.insert(history_.cliques.at(node));
  }

  void Run() {
    AddNodeFindings();
    AddUndecidedFindings();
    AddLinkFindings();
    AddWholeGroupFinding();
    AddHostLists();
  }

 private:
  template <typename Visit>
  void ForEachTest(const TestFilter& chosen, Visit visit) const {
    for (const auto& [kind, test, record] : index_.TestsOf(chosen.nodes)) {
      if (chosen.accepts(kind, test->nodes)) visit(*test, *record);
    }
  }

  // Returns `error` with notes on what went wrong in the `chosen` tests. If those have a hint, it
  // replaces `error`'s, since it is more specific.
  Error WithEvidence(Error error, const TestFilter& chosen) const {
    std::vector<std::string> lines;
    std::string hint;
    const auto add = [&lines](std::string line) {
      if (lines.size() < kEvidenceLinesMax && std::count(lines.begin(), lines.end(), line) == 0)
        lines.push_back(std::move(line));
    };
    ForEachTest(chosen, [&](const Round::Test& test, const TestRecord& record) {
      if (test.outcome == Outcome::kPass) return;
      const std::string who = NameNodes(report_, test.nodes);
      if (test.outcome == Outcome::kSlow)
        add(absl::StrCat(who, ": ", FormatBandwidth(record.all_reduce.busbw()), ", where ",
                         record.slow_reason));
      for (const std::string& failure : record.failures) add(failure);
      if (hint.empty()) hint = record.hint;
    });
    for (const TestsByNode::DialFailure* failure : index_.DialFailuresOf(chosen.nodes)) {
      const auto& [pair, problem] = *failure;
      if (!lines.empty() || !chosen.accepts(Round::Kind::kLinkRetests, {pair.first, pair.second}))
        continue;
      add(problem.message());
      hint = problem.hint();
    }
    for (std::string& line : lines) error.Note(std::move(line));
    return hint.empty() ? error : error.Hint(hint);
  }

  // Returns the GPUs of `node` that had an error of their own in every test in which any of its
  // GPUs did. If that is all of its GPUs, none stands out, and the result is empty.
  std::set<uint32_t> FaultyGpus(int node, bool local) const {
    std::map<uint32_t, int> counts;
    int tests = 0;
    for (const auto& [kind, test, record] : index_.TestsOf({node})) {
      if (test->outcome != Outcome::kFail || (kind == Round::Kind::kSingleNode) != local ||
          !record->failed_gpus.contains(node))
        continue;
      ++tests;
      for (const uint32_t gpu : record->failed_gpus.at(node)) ++counts[gpu];
    }
    std::set<uint32_t> gpus;
    for (const auto& [gpu, count] : counts) {
      if (count >= tests) gpus.insert(gpu);
    }
    return static_cast<int>(gpus.size()) < report_.nodes(node).gpus_size() ? gpus
                                                                           : std::set<uint32_t>();
  }

  // Returns the record of the node's last single-node test (if `local`) or pair test that did not
  // pass. There must be one.
  const TestRecord& LastBadRecord(int node, bool local) const {
    const TestRecord* last = nullptr;
    ForEachTest(Involving({node}, local), [&](const Round::Test& test, const TestRecord& record) {
      if (test.outcome != Outcome::kPass) last = &record;
    });
    return *last;
  }

  void BlameFaultyNode(int node, bool slow, bool local) {
    const std::set<uint32_t> gpus = FaultyGpus(node, local);
    std::string headline =
        absl::StrCat(slow ? "slow " : "fails ",
                     local ? "within itself" : "with every partner, though they pass with others");
    if (gpus.size() == 1)
      absl::StrAppend(&headline, ", on ", NameGpu(report_.nodes(node), *gpus.begin()));
    const Error error = Failure(headline).Hint(
        local ? "look at `nvidia-smi` and `dmesg` on that host"
              : "leave it out, and check its network card, cable and switch port");
    BlameNode(report_, slow ? SLOW : BAD_NODE, node, gpus,
              WithEvidence(error, Involving({node}, local)));
  }

  void AddNodeFindings() {
    NodesByValue software_faults;
    NodesByValue others;
    for (const bool local : {true, false}) {
      for (const auto& [node, slow] :
           local ? classification_.failed_alone : classification_.failed_in_pairs) {
        const TestRecord& record = LastBadRecord(node, local);
        if (record.software_fault) {
          software_faults[record.cause].push_back(node);
        } else if (local && FaultyGpus(node, local).empty()) {
          others[record.cause].push_back(node);
        } else {
          BlameFaultyNode(node, slow, local);
        }
      }
    }
    for (const auto& [cause, nodes] : software_faults) {
      AddFinding(report_, BAD_SOFTWARE, nodes,
                 WithEvidence(Failure("NCCL cannot run as it is installed or set up"),
                              Involving(nodes, classification_.failed_alone.contains(nodes[0]))));
    }
    for (const auto& [cause, nodes] : others) {
      const bool slow = classification_.failed_alone.at(nodes[0]);
      if (nodes.size() == 1 || classification_.failed_alone.size() < history_.nodes.size()) {
        for (const int node : nodes) BlameFaultyNode(node, slow, /*local=*/true);
        continue;
      }
      // Hardware seldom breaks in the same way everywhere, and draining every node would fix
      // nothing, so none is blamed.
      Error error =
          WithEvidence(Failure(slow ? "each is slow within itself, and no node passes"
                                    : "each fails alone in the same way, and no node passes"),
                       Involving(nodes, /*local=*/true));
      AddFinding(report_, slow ? SLOW : CANNOT_TELL, nodes,
                 error.Hint("suspect the software or a setting that all share"));
    }
    for (const auto& [node, tally] : classification_.local) {
      if (tally.passes == 0 || tally.failures == 0 || !history_.nodes.contains(node)) continue;
      AddFinding(report_, FLAKY, {node},
                 WithEvidence(Failure("failed alone, and then passed").Hint("run the check again"),
                              Involving({node}, /*local=*/true)));
    }
  }

  void AddUndecidedFindings() {
    NodesByValue by_clique;
    for (const int node : classification_.paths.at(Path::kClique).undecided)
      by_clique[history_.cliques.at(node)].push_back(node);
    for (const auto& [clique, nodes] : by_clique) AddUndecidedFinding(Path::kClique, nodes);
    const std::set<int>& nodes = classification_.paths.at(Path::kNetwork).undecided;
    if (!nodes.empty()) AddUndecidedFinding(Path::kNetwork, {nodes.begin(), nodes.end()});
  }

  // Adds a finding about `nodes`, which have neither passed on `path` nor been blamed. For
  // Path::kClique they must all be in one clique.
  void AddUndecidedFinding(Path path, const std::vector<int>& nodes) {
    const TestFilter chosen = {nodes, [&](Round::Kind kind, const std::vector<int>& tested) {
                                 return IsPairRound(kind) &&
                                        history_.PathBetween(tested[0], tested[1]) == path;
                               }};
    Tally tally;
    bool all_software = true;
    ForEachTest(chosen, [&](const Round::Test& test, const TestRecord& record) {
      tally.Add(test.outcome);
      all_software = all_software && record.software_fault;
    });
    const bool none_passed = path == Path::kNetwork
                                 ? classification_.paths.at(path).passed.empty()
                                 : !cliques_with_passes_.contains(history_.cliques.at(nodes[0]));
    const char* where = path == Path::kClique      ? " within their NVLink clique"
                        : history_.cliques.empty() ? ""
                                                   : " across NVLink cliques";
    const char* suspects = path == Path::kClique
                               ? "the rack's NVLink switches, IMEX, or a setting that all share"
                               : "the fabric, or a setting that all share";
    Verdict verdict = CANNOT_TELL;
    Error error =
        Failure("the rounds of tests ran out before these were shown to be healthy or bad")
            .Hint("check them again beside two nodes that are known to be good");
    if (all_software && tally.failures > 0) {
      verdict = BAD_SOFTWARE;
      error = Failure("NCCL cannot connect these as it is installed or set up");
    } else if (none_passed && tally.failures == 0 && tally.slows > 0) {
      verdict = SLOW;
      error = Failure(absl::StrCat("every pair", where, " is slow"))
                  .Hint(absl::StrCat("suspect ", suspects,
                                     "; if this speed is expected, state it with --min-busbw"));
      const auto lacks_gpudirect = [this](int node) {
        return !report_.nodes(node).gpudirect_rdma() && !report_.nodes(node).rdma_ports().empty();
      };
      if (path == Path::kNetwork && report_.backend() == "nccl" &&
          std::all_of(nodes.begin(), nodes.end(), lacks_gpudirect)) {
        error.Note("GPUDirect RDMA is off; it needs the nvidia-peermem module, or DMA-BUF");
      }
    } else if (none_passed && nodes.size() == 2) {
      error = Failure(
                  "each works alone, but they fail together, and no third node can say which is at "
                  "fault")
                  .Hint("check them again with a third node");
    } else if (none_passed) {
      error = Failure(absl::StrCat("no pair", where, " passes"))
                  .Hint(absl::StrCat("suspect a firewall, ", suspects));
    }
    AddFinding(report_, verdict, nodes, WithEvidence(error, chosen));
  }

  void AddLinkFinding(Verdict verdict, const NodePair& pair, const Error& error) {
    const std::vector<int> ends = {pair.first, pair.second};
    const auto is_of_link = [&ends](Round::Kind kind, const std::vector<int>& tested) {
      return IsPairRound(kind) && tested == ends;
    };
    Finding& finding = AddFinding(report_, verdict, {}, WithEvidence(error, {ends, is_of_link}));
    finding.set_message(absl::StrCat(NameNodes(report_, {pair.first}), " <-> ",
                                     NameNodes(report_, {pair.second}), ": ", finding.message()));
    for (const int node : ends) finding.add_hosts(report_.nodes(node).host());
  }

  void AddLinkFindings() {
    const std::string path = "check the switches and firewall rules between the two";
    for (const auto& [pair, slow] : classification_.bad_links) {
      AddLinkFinding(slow ? SLOW : BAD_LINK, pair,
                     Failure(absl::StrCat("the link ", slow ? "is slow" : "fails",
                                          " each time, though both ends pass with others"))
                         .Hint(path));
    }
    for (const NodePair& pair : classification_.flaky_links) {
      AddLinkFinding(FLAKY, pair,
                     Failure("the pair failed, and also passed")
                         .Hint("run the check again; if it recurs, " + path));
    }
    for (const NodePair& pair : classification_.undecided_links) {
      AddLinkFinding(CANNOT_TELL, pair,
                     Failure("the rounds ran out before the link was retested").Hint(path));
    }
  }

  void AddWholeGroupFinding() {
    const std::vector<int> group = classification_.FinalGroup();
    const TestFilter chosen = {group, [&group](Round::Kind kind, const std::vector<int>& tested) {
                                 return kind == Round::Kind::kWholeGroup && tested == group;
                               }};
    Tally tally;
    ForEachTest(chosen, [&tally](const Round::Test& test, const TestRecord& /*record*/) {
      tally.Add(test.outcome);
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
  }

  void AddHostLists() {
    const std::vector<int> group = classification_.FinalGroup();
    std::vector<std::string> good;
    std::vector<std::string> bad;
    std::set<std::string> joined_names;
    for (int index = 0; Node & node : *report_.mutable_nodes()) {
      node.set_verdict(std::max(node.verdict(), HEALTHY));
      // An undecided node without a finding had no partner to be tested with, so it is usable.
      node.set_usable(node.verdict() == HEALTHY &&
                      (Contains(group, index) || classification_.undecided.contains(index)));
      const bool end_of_bad_link =
          classification_.healthy.contains(index) && !Contains(group, index);
      if (end_of_bad_link) node.set_blamed(true);
      if (node.usable()) good.push_back(node.list_name());
      if (node.blamed()) bad.push_back(node.list_name());
      joined_names.insert({node.host(), node.list_name()});
      ++index;
    }
    auto& findings = *report_.mutable_findings();
    std::stable_sort(
        findings.pointer_begin(), findings.pointer_end(),
        [](const Finding* a, const Finding* b) { return a->verdict() > b->verdict(); });
    std::vector<std::string> absent;
    for (const Finding& finding : findings) {
      if (finding.verdict() != MISSING) continue;
      for (const std::string& host : finding.hosts()) {
        if (!joined_names.contains(host)) absent.push_back(host);
      }
    }
    const bool keeps_domains = NeedsDomains(report_, absent);
    for (const std::string& host : absent)
      bad.push_back(keeps_domains ? host : std::string(ShortHostName(host)));
    report_.set_good_hosts(FoldHosts(good));
    report_.set_bad_hosts(FoldHosts(bad));
    report_.set_verdict(findings.empty() ? HEALTHY : findings[0].verdict());
    report_.set_passed(findings.empty());
  }

  const TestsByNode index_;
  const TestHistory& history_;
  const Classification classification_;
  Report& report_;
  std::set<std::string> cliques_with_passes_;
};

}  // namespace

void AddFinalVerdict(const TestResults& results, Report& report) {
  VerdictBuilder(results, report).Run();
}

}  // namespace muster::check
