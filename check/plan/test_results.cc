#include "check/plan/test_results.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "check/common/formatting.h"
#include "check/common/probe_results.h"
#include "check/plan/rated_bandwidth.h"

namespace muster::check {
namespace {

// A test is slow if it reaches less than this fraction of what comparable tests reach. TCP gets
// more slack, because its speed also depends on the load on the CPUs.
constexpr double kSlowShareOnNccl = 0.7;
constexpr double kSlowShareOnTcp = 0.5;
// The fraction that applies when the baseline is one of the fastest runs over TCP. Those are partly
// luck, and healthy links reach far less.
constexpr double kSlowShareOfBestOnTcp = 0.2;
constexpr size_t kTestsForMedian = 3;
constexpr size_t kTestsForQuartile = 8;
// With up to this many nodes, every pair is tested. Otherwise each fast node could be paired only
// with slow ones, and there would be no fast pair to compare with.
constexpr size_t kAllPairsNodesMax = 5;

std::string DescribeHardware(const Node& node, bool allow_uneven) {
  std::string text = absl::StrCat(node.workers(), " x ", ModelOf(node));
  // Differences in links count only under --allow-uneven. Otherwise they are faults, and must not
  // excuse slowness.
  for (const char* trait : {kNvlinksTrait, kRdmaPortsTrait}) {
    if (allow_uneven && node.traits().contains(trait))
      absl::StrAppend(&text, "; ", node.traits().at(trait));
  }
  return text;
}

}  // namespace

TestResults::TestResults(const Report& report, TestHistory history, const Options& options)
    : report_(report), options_(options), history_(std::move(history)) {
  if (history_.nodes.size() <= kAllPairsNodesMax) history_.all_pairs = true;
  for (const Node& node : report.nodes())
    hardware_.push_back(DescribeHardware(node, options.allow_uneven));
}

void TestResults::AddDialFailure(int from, int to, const v1::Problem& problem) {
  const NodePair pair = std::minmax(from, to);
  history_.failed_dials.insert(pair);
  dial_failures_.emplace(pair, problem);
}

std::string TestResults::SpeedClassOf(const Round::Test& test) const {
  const std::string& first = hardware_[static_cast<size_t>(test.nodes.front())];
  if (test.nodes.size() == 1) return first;
  const std::string& second = hardware_[static_cast<size_t>(test.nodes.back())];
  const bool in_clique = history_.PathBetween(test.nodes[0], test.nodes[1]) == Path::kClique;
  return absl::StrCat(std::min(first, second), in_clique ? " beside " : " with ",
                      std::max(first, second));
}

std::map<std::string, TestResults::Baseline> TestResults::ComputeBaselines() const {
  struct FirstRound {
    size_t number = 0;
    std::vector<double> speeds = {};
  };
  std::map<std::string, FirstRound> first_rounds;
  std::map<std::string, Baseline> baselines;
  const bool nccl = report_.backend() == "nccl";
  for (size_t r = 0; r < records_.size(); ++r) {
    const Round& round = history_.rounds[r];
    // The whole group has nothing to be compared with, and a single node's speed over loopback TCP
    // says nothing about that node.
    if (round.kind == Round::Kind::kWholeGroup || (round.kind == Round::Kind::kSingleNode && !nccl))
      continue;
    for (size_t t = 0; t < round.tests.size(); ++t) {
      const std::string kind = SpeedClassOf(round.tests[t]);
      FirstRound& first = first_rounds.try_emplace(kind, FirstRound{r}).first->second;
      if (!records_[r][t].failures.empty()) continue;
      const double busbw = records_[r][t].all_reduce.busbw();
      baselines[kind] = {std::max(baselines[kind].usual, busbw),
                         nccl ? kSlowShareOnNccl : kSlowShareOfBestOnTcp};
      if (first.number == r) first.speeds.push_back(busbw);
    }
  }
  // Later rounds test mostly suspects, so only a class's first round shows what is usual. One slow
  // node slows its whole pair, so the median could be a slow pair's, and the upper quartile is
  // used. With too few tests for that, the best speed remains the baseline.
  for (auto& [kind, first] : first_rounds) {
    std::vector<double>& speeds = first.speeds;
    std::sort(speeds.begin(), speeds.end());
    if (speeds.size() < (nccl ? kTestsForQuartile : kTestsForMedian)) continue;
    Baseline& baseline = baselines[kind];
    baseline.usual = speeds[speeds.size() * 3 / 4];
    const double median = speeds[speeds.size() / 2];
    if (!nccl && median * kSlowShareOnTcp > baseline.usual * baseline.slow_share)
      baseline = {median, kSlowShareOnTcp};
  }
  return baselines;
}

void TestResults::EvaluateSpeed(Round::Kind kind, const Round::Test& test,
                                TestRecord& record) const {
  uint32_t ranks = 0;
  for (const int node : test.nodes) ranks += report_.nodes(node).workers();
  const Phase& measured = record.all_reduce;
  double floor = 0;
  std::string slow_reason;
  if (options_.busbw_min) {
    if (ranks == 1 || (kind == Round::Kind::kSingleNode && report_.nodes_size() > 1)) return;
    floor = *options_.busbw_min;
    slow_reason = "--min-busbw is " + FormatBandwidth(floor);
    // At a fixed size, latency lowers the bus bandwidth of a large group below that of its pairs.
    record.speed_judged =
        test.nodes.size() <= 2 || IsBandwidthBound(measured.bytes(), ranks, floor);
  } else if (!options_.share_gpus) {
    floor = record.rated_busbw * kSlowShareOfRating;
    slow_reason = "the links that NCCL used are rated for " + FormatBandwidth(record.rated_busbw);
    record.speed_judged = IsBandwidthBound(measured.bytes(), ranks, record.rated_busbw);
  }
  if (measured.busbw() < floor &&
      (record.speed_judged || TooLongForLatency(measured.seconds(), ranks))) {
    record.slow_reason = slow_reason;
  }
}

double TestResults::ControlRatio(size_t round, std::map<std::string, Baseline>& baselines) const {
  if (round + 1 < history_.rounds.size() && history_.rounds[round + 1].CountTests() == 0) ++round;
  const Round::Test& test = history_.rounds[round].tests.back();
  const TestRecord& record = records_[round].back();
  const double usual = baselines[SpeedClassOf(test)].usual;
  if (!test.control || !record.failures.empty() || usual <= 0) return 1;
  return std::min(1.0, record.all_reduce.busbw() / usual);
}

void TestResults::AddRound(Round round, std::vector<TestRecord> records) {
  history_.rounds.push_back(std::move(round));
  records_.push_back(std::move(records));
  std::map<std::string, Baseline> baselines = ComputeBaselines();
  const double slow_share_of_control =
      report_.backend() == "nccl" ? kSlowShareOnNccl : kSlowShareOnTcp;
  for (size_t r = 0; r < records_.size(); ++r) {
    const Round::Kind kind = history_.rounds[r].kind;
    const double control_ratio = ControlRatio(r, baselines);
    for (size_t t = 0; Round::Test & test : history_.rounds[r].tests) {
      TestRecord& record = records_[r][t++];
      const Baseline& baseline = baselines[SpeedClassOf(test)];
      const double busbw = record.all_reduce.busbw();
      const double usual = kind == Round::Kind::kWholeGroup ? 0 : baseline.usual;
      record.slow_reason.clear();
      EvaluateSpeed(kind, test, record);
      record.excused = false;
      if (record.slow_reason.empty() && busbw < usual * baseline.slow_share) {
        // To be slow, a test must also be slow compared with its round's control.
        const double usual_now = control_ratio * usual;
        record.excused = busbw >= usual_now * slow_share_of_control;
        if (!record.excused) record.slow_reason = "others reach " + FormatBandwidth(usual_now);
      }
      test.outcome = record.slow_reason.empty() ? Outcome::kPass : Outcome::kSlow;
      if (!record.failures.empty()) test.outcome = Outcome::kFail;
      test.conclusive = record.wrong_data || record.software_fault;
    }
  }
}

}  // namespace muster::check
