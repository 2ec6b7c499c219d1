#include "check/dossier.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "check/findings.h"

namespace muster::check {
namespace {

// Slow is under this share of what peers reach. TCP's speed also follows the load on the CPUs.
constexpr double kSlowShareOnNccl = 0.7;
constexpr double kSlowShareOnTcp = 0.5;
// The best of a few runs over TCP is luck, and healthy links reach far less.
constexpr double kSlowShareOfBestOnTcp = 0.2;
constexpr size_t kFailuresMax = 4;

// How much a worker's failure says about its cause.
enum class Weight { kNone, kCasualty, kWaited, kFirstHand };

Weight Weigh(const Progress& worker) {
  if (!worker.has_failure()) return Weight::kNone;
  if (worker.failure().code() == v1::Problem::PEER_FAILED) return Weight::kCasualty;
  return worker.failure().code() == v1::Problem::TIMED_OUT ? Weight::kWaited : Weight::kFirstHand;
}

std::vector<Phase> MergePhases(const std::vector<const Progress*>& workers) {
  int finished = workers.front()->phases_size();
  for (const Progress* worker : workers) finished = std::min(finished, worker->phases_size());
  std::vector<Phase> phases;
  for (int i = 0; i < finished; ++i) {
    double total = 0;
    double slowest = 0;
    for (const Progress* worker : workers) {
      total += worker->phases(i).seconds();
      slowest = std::max(slowest, worker->phases(i).seconds());
    }
    Phase& phase = phases.emplace_back(workers.front()->phases(i));
    const double seconds =
        phase.bytes() > 0 ? total / static_cast<double>(workers.size()) : slowest;
    const double speed_up = phase.bytes() > 0 ? phase.seconds() / seconds : 0;
    phase.set_seconds(seconds);
    phase.set_algbw(phase.algbw() * speed_up);
    phase.set_busbw(phase.busbw() * speed_up);
  }
  return phases;
}

void AddFailures(const Node& node, int index, const NodeResult& result, Weight weight,
                 TestRecord& record) {
  std::string previous;
  for (int local_rank = 0; local_rank < result.workers_size(); ++local_rank) {
    const Progress& worker = result.workers(local_rank);
    if (Weigh(worker) != weight) continue;
    std::string who = absl::StrCat(node.host(), ", worker ", local_rank);
    if (!node.gpus().empty()) {
      const int gpu = local_rank % node.gpus_size();
      who = absl::StrCat(node.host(), ", GPU ", gpu);
      if (weight == Weight::kFirstHand)
        record.failed_gpus[index].push_back(static_cast<uint32_t>(gpu));
    }
    std::string what =
        absl::StrCat("in phase ", Quoted(worker.current_phase()), ", ", worker.failure().message());
    for (const std::string& note : worker.failure().notes()) absl::StrAppend(&what, "; ", note);
    if (std::exchange(previous, what) != what && record.failures.size() < kFailuresMax) {
      record.failures.push_back(absl::StrCat(who, ": ", what));
    }
    if (record.hint.empty()) record.hint = worker.failure().hint();
  }
}

}  // namespace

TestRecord RecordTest(const Report& report, const std::vector<int>& nodes,
                      const std::map<int, NodeResult>& results) {
  TestRecord record;
  std::vector<const Progress*> workers;
  Weight gravest = Weight::kNone;
  for (const int node : nodes) {
    const auto result = results.find(node);
    if (result == results.end() || result->second.workers().empty()) {
      record.failures.push_back(report.nodes(node).host() + " gave no result");
      return record;
    }
    for (const Progress& worker : result->second.workers()) {
      workers.push_back(&worker);
      gravest = std::max(gravest, Weigh(worker));
      if (worker.teardown_trouble().empty()) continue;
      record.warnings.push_back(
          absl::StrCat(Printable(report.nodes(node).host()),
                       ": a test passed, but its teardown failed: ", worker.teardown_trouble()));
    }
  }
  record.phases = MergePhases(workers);
  for (const Phase& phase : record.phases) {
    if (phase.name() == "all-reduce") record.busbw = phase.busbw();
  }
  for (const int node : gravest == Weight::kNone ? std::vector<int>() : nodes) {
    AddFailures(report.nodes(node), node, results.at(node), gravest, record);
  }
  return record;
}

Dossier::Dossier(const Report& report, Evidence evidence, std::optional<double> busbw_min)
    : report_(report), busbw_min_(busbw_min), evidence_(std::move(evidence)) {}

void Dossier::AddDialFailure(int from, int to, const v1::Problem& problem) {
  const Pair pair = std::minmax(from, to);
  evidence_.failed_dials.insert(pair);
  dial_failures_.emplace(pair, problem);
}

uint32_t Dossier::CountRanks(const Round::Test& test) const {
  uint32_t ranks = 0;
  for (const int node : test.nodes) ranks += report_.nodes(node).workers();
  return ranks;
}

std::map<uint32_t, Dossier::Yardstick> Dossier::Yardsticks(bool local) const {
  std::map<uint32_t, std::vector<double>> first_round;
  std::map<uint32_t, Yardstick> yardsticks;
  const bool nccl = report_.backend() == "nccl";
  bool first = true;
  for (size_t r = 0; r < records_.size(); ++r) {
    const Round& round = evidence_.rounds[r];
    if (round.kind == Round::Kind::kWhole || (round.kind == Round::Kind::kLocal) != local) continue;
    for (size_t t = 0; t < round.tests.size(); ++t) {
      if (!records_[r][t].failures.empty()) continue;
      const uint32_t ranks = CountRanks(round.tests[t]);
      yardsticks[ranks] = {std::max(yardsticks[ranks].usual, records_[r][t].busbw),
                           nccl ? kSlowShareOnNccl : kSlowShareOfBestOnTcp};
      if (first) first_round[ranks].push_back(records_[r][t].busbw);
    }
    first = false;
  }
  // Later rounds hold mostly suspects. With too few tests for a median, the best has to serve.
  for (auto& [ranks, speeds] : first_round) {
    std::sort(speeds.begin(), speeds.end());
    if (speeds.size() >= 3) {
      yardsticks[ranks] = {speeds[speeds.size() / 2], nccl ? kSlowShareOnNccl : kSlowShareOnTcp};
    }
  }
  return yardsticks;
}

void Dossier::AddRound(Round round, std::vector<TestRecord> records) {
  evidence_.rounds.push_back(std::move(round));
  records_.push_back(std::move(records));
  const bool nccl = report_.backend() == "nccl";
  // Loopback's speed says nothing of a node.
  auto of_nodes = nccl ? Yardsticks(true) : std::map<uint32_t, Yardstick>();
  auto of_pairs = Yardsticks(false);
  for (size_t r = 0; r < records_.size(); ++r) {
    const Round::Kind kind = evidence_.rounds[r].kind;
    const Round::Test& last = evidence_.rounds[r].tests.back();
    const double usual_of_last = of_pairs[CountRanks(last)].usual;
    const bool controlled =
        last.control && records_[r].back().failures.empty() && usual_of_last > 0;
    const double calm = controlled ? std::min(1.0, records_[r].back().busbw / usual_of_last) : 1;
    for (size_t t = 0; Round::Test & test : evidence_.rounds[r].tests) {
      TestRecord& record = records_[r][t++];
      const uint32_t ranks = CountRanks(test);
      const bool local = kind == Round::Kind::kLocal;
      const Yardstick& yardstick = (local ? of_nodes : of_pairs)[ranks];
      const double usual = kind == Round::Kind::kWhole ? 0 : calm * yardstick.usual;
      record.yardstick.clear();
      if (busbw_min_ && ranks > 1 && (!local || report_.nodes_size() == 1) &&
          record.busbw < *busbw_min_) {
        record.yardstick = "--min-busbw is " + FormatBandwidth(*busbw_min_);
      } else if (record.busbw < usual * yardstick.slow_share) {
        record.yardstick = "others reach " + FormatBandwidth(usual);
      }
      test.outcome = record.yardstick.empty() ? Outcome::kPass : Outcome::kSlow;
      if (!record.failures.empty()) test.outcome = Outcome::kFail;
    }
  }
}

}  // namespace muster::check
