#include "check/plan/summarise_measurements.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/byte_size.h"
#include "base/message_text.h"
#include "check/common/findings.h"
#include "check/common/formatting.h"
#include "check/common/phase_names.h"
#include "check/plan/classification.h"
#include "check/plan/rated_bandwidth.h"

namespace muster::check {
namespace {

void AddLinks(const TestResults& results, const Classification& classification, Report& report) {
  std::map<NodePair, Link> links;
  results.ForEachTest([&](Round::Kind kind, const Round::Test& test, const TestRecord& record) {
    if (!IsPairRound(kind) || !classification.pairs.contains({test.nodes[0], test.nodes[1]}))
      return;
    Link& link = links[{test.nodes[0], test.nodes[1]}];
    link.set_busbw(std::max(link.busbw(), record.all_reduce.busbw()));
    link.set_rated_busbw(std::max(link.rated_busbw(), record.rated_busbw));
  });
  report.set_links_tested(static_cast<uint32_t>(links.size()));
  const std::set<NodePair>& failed_dials = results.history().failed_dials;
  for (const NodePair& pair : failed_dials) links[pair];
  for (auto& [pair, link] : links) {
    Tally tally = classification.pairs.contains(pair) ? classification.pairs.at(pair) : Tally();
    tally.failures += static_cast<int>(failed_dials.count(pair));
    link.set_a(static_cast<uint32_t>(pair.first));
    link.set_b(static_cast<uint32_t>(pair.second));
    link.set_verdict(tally.failures > 0 ? (tally.passes > 0 ? FLAKY : BAD_LINK)
                                        : (tally.passes > 0 ? HEALTHY : SLOW));
    *report.add_links() = link;
  }
  const auto count = static_cast<uint64_t>(report.nodes_size());
  report.set_links_possible(static_cast<uint32_t>(count * (count - 1) / 2));
}

void AddPhases(const TestResults& results, const Classification& classification, Report& report) {
  std::set<std::string> warnings;
  results.ForEachTest([&](Round::Kind kind, const Round::Test& test, const TestRecord& record) {
    warnings.insert(record.warnings.begin(), record.warnings.end());
    if (kind == Round::Kind::kSingleNode)
      report.mutable_nodes(test.nodes[0])->set_local_busbw(record.all_reduce.busbw());
    if (IsPairRound(kind) || (kind == Round::Kind::kSingleNode && classification.local.size() > 1))
      return;
    report.mutable_phases()->Assign(record.phases.begin(), record.phases.end());
    report.set_group_size(0);
    for (const int node : test.nodes)
      report.set_group_size(report.group_size() + report.nodes(node).workers());
  });
  for (const std::string& warning : warnings) report.add_warnings(warning);
}

// Warns about the nodes of the tests that passed only because their control had slowed down. The
// slowdown could be hiding a slow node or link.
void WarnOfExcusedTests(const TestResults& results, Report& report) {
  std::set<int> nodes;
  results.ForEachTest([&](Round::Kind /*kind*/, const Round::Test& test, const TestRecord& record) {
    if (record.excused && !test.control) nodes.insert(test.nodes.begin(), test.nodes.end());
  });
  if (nodes.empty()) return;
  AddWarning(report, {nodes.begin(), nodes.end()},
             Failure("some tests passed only because a healthy pair had slowed down too")
                 .Note("the slowdown could be hiding a slow node or link among these")
                 .Hint("run the check again while the hosts and the network are idle"));
}

// Describes how far the speed of the passing tests could be compared with a rating or with
// --min-busbw.
struct SpeedCoverage {
  // `passed` holds each node and path that had a passing test. `judged` holds those for which such
  // a test's speed was compared too.
  std::set<std::pair<int, Path>> judged;
  std::set<std::pair<int, Path>> passed;
  // The compared test that reached the smallest fraction of its rating.
  const TestRecord* lowest = nullptr;
  // Whether a test had a rating, but was too small to be compared with it.
  bool too_small = false;
  bool whole_unjudged = false;
};

SpeedCoverage FindSpeedCoverage(const TestResults& results, int nodes) {
  SpeedCoverage coverage;
  const auto share = [](const TestRecord& r) { return r.all_reduce.busbw() / r.rated_busbw; };
  results.ForEachTest([&](Round::Kind kind, const Round::Test& test, const TestRecord& record) {
    if (test.outcome != Outcome::kPass) return;
    if (kind == Round::Kind::kWholeGroup) coverage.whole_unjudged = !record.speed_judged;
    if (record.speed_judged && record.rated_busbw > 0 &&
        (coverage.lowest == nullptr || share(record) < share(*coverage.lowest))) {
      coverage.lowest = &record;
    }
    // Among several nodes, it is the links between them whose speed matters.
    if (nodes == 1 ? kind != Round::Kind::kSingleNode : !IsPairRound(kind)) return;
    coverage.too_small = coverage.too_small || (!record.speed_judged && record.rated_busbw > 0);
    const Path path = results.history().PathBetween(test.nodes.front(), test.nodes.back());
    for (const int node : test.nodes) {
      coverage.passed.emplace(node, path);
      if (record.speed_judged) coverage.judged.emplace(node, path);
    }
  });
  return coverage;
}

void DescribeSpeedCoverage(const TestResults& results, const Options& options, Report& report) {
  const SpeedCoverage coverage = FindSpeedCoverage(results, report.nodes_size());
  if (coverage.passed.empty() || report.world_size() == 1) return;
  report.set_speed_judged(coverage.judged == coverage.passed);
  if (options.share_gpus && !report.speed_judged()) return;
  if (!report.speed_judged()) {
    report.add_caveats(absl::StrCat(
        "speed was not judged, so a cluster that is slow throughout would pass: ",
        coverage.too_small ? "the size is too small to show these links' bandwidth; raise --size"
                           : "no rating is known for the links; --min-busbw gives one"));
    return;
  }
  if (!options.busbw_min) {
    const TestRecord& lowest = *coverage.lowest;
    report.add_caveats(
        absl::StrFormat("speed was compared with the links' rating: the lowest pass reached %.0f%% "
                        "of %s, and under "
                        "%.0f%% is slow",
                        100 * lowest.all_reduce.busbw() / lowest.rated_busbw,
                        FormatBandwidth(lowest.rated_busbw), 100 * kSlowShareOfRating));
  }
  if (coverage.whole_unjudged) {
    report.add_caveats(
        "the whole group's speed was not judged: with so many ranks, that takes a larger --size");
  }
}

// Adds a caveat if the group was timed at a smaller size or with fewer runs than were asked for, or
// if the sweep was skipped.
void DescribeShortenedTiming(const Options& options, Report& report) {
  const bool nccl = report.backend() == "nccl";
  const auto& phases = report.phases();
  const auto named = [&phases](const char* name) {
    return std::find_if(phases.begin(), phases.end(),
                        [name](const Phase& phase) { return phase.name() == name; });
  };
  const auto timed = named(kAllReducePhase);
  if (timed == phases.end()) return;
  const auto bytes = static_cast<uint64_t>(timed->bytes());
  const uint64_t asked = options.BytesOn(nccl);
  // A size is only ever halved. It is also rounded down to a whole number of elements per rank.
  const bool smaller = bytes <= asked / 2 && asked - bytes >= report.group_size() * sizeof(float);
  if (smaller || static_cast<int>(timed->runs()) < options.iterations.value_or(0)) {
    report.add_caveats(absl::StrCat("the links are too slow for ",
                                    Count(static_cast<uint64_t>(options.IterationsOn(nccl)), "run"),
                                    " of ", FormatBytes(asked), ", so ", timed->runs(), " of ",
                                    FormatBytes(bytes),
                                    " were timed; --size, --iterations and a "
                                    "longer --test-timeout give more"));
  }
  if (report.passed() && !options.sweep.empty() && named(kSweepPhase) == phases.end())
    report.add_caveats("no sweep was run: -b is above the size that was timed");
}

// Adds a caveat if some installed GPUs took no part. It is not a warning, because a container or a
// scheduler may hold GPUs back on purpose.
void DescribeUntestedGpus(Report& report) {
  std::vector<int> nodes;
  for (int index = 0; const Node& node : report.nodes()) {
    const uint32_t used = std::min(node.workers(), static_cast<uint32_t>(node.gpus_size()));
    const uint32_t known = std::max(node.gpus_installed(), static_cast<uint32_t>(node.gpus_size()));
    if (node.usable() && used > 0 && used < known) nodes.push_back(index);
    ++index;
  }
  if (nodes.empty()) return;
  report.add_caveats(absl::StrCat("not every installed GPU took part on ", NameNodes(report, nodes),
                                  "; --require-gpus fails a node that has too few"));
}

void DescribeCliques(const TestResults& results, const Classification& classification,
                     Report& report) {
  std::set<std::string> cliques;
  for (const auto& [node, clique] : results.history().cliques) cliques.insert(clique);
  if (cliques.empty() || classification.pairs.empty()) return;
  const Classification::OnPath& network = classification.paths.at(Path::kNetwork);
  report.add_caveats(network.passed.empty() && network.undecided.empty()
                         ? "no network adapter was tested: all nodes are in one NVLink clique"
                         : absl::StrCat("pairs were tested inside and across ",
                                        Count(cliques.size(), "NVLink clique")));
}

}  // namespace

void AddMeasurements(const TestResults& results, const Options& options, Report& report) {
  const Classification classification(results.history());
  AddLinks(results, classification, report);
  AddPhases(results, classification, report);
  report.set_rounds(static_cast<uint32_t>(results.history().rounds.size()));
  WarnOfExcusedTests(results, report);
  DescribeSpeedCoverage(results, options, report);
  DescribeShortenedTiming(options, report);
  DescribeUntestedGpus(report);
  DescribeCliques(results, classification, report);
}

}  // namespace muster::check
