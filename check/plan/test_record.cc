#include "check/plan/test_record.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/message_text.h"
#include "check/common/formatting.h"
#include "check/common/network_predicates.h"
#include "check/common/phase_names.h"
#include "check/plan/rated_bandwidth.h"

namespace muster::check {
namespace {

constexpr size_t kFailuresMax = 4;

// The kinds of failure, in order of how much they say about the cause. A test's record keeps only
// the failures of the most specific kind.
enum class FailureKind { kNone, kPeerFailed, kTimedOut, kOwnError };

FailureKind ClassifyFailure(const WorkerProgress& worker) {
  if (!worker.has_failure()) return FailureKind::kNone;
  if (worker.failure().code() == v1::Problem::PEER_FAILED) return FailureKind::kPeerFailed;
  return worker.failure().code() == v1::Problem::TIMED_OUT ? FailureKind::kTimedOut
                                                           : FailureKind::kOwnError;
}

// Returns the phases that all `workers` finished. A timed collective gets the workers' mean time,
// and any other phase gets the slowest worker's.
std::vector<Phase> MergePhases(const std::vector<const WorkerProgress*>& workers) {
  int finished = workers.front()->phases_size();
  for (const WorkerProgress* worker : workers) finished = std::min(finished, worker->phases_size());
  std::vector<Phase> phases;
  for (int i = 0; i < finished; ++i) {
    double total = 0;
    double slowest = 0;
    for (const WorkerProgress* worker : workers) {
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

// Adds to `record` the failures of one node's workers that are of `failure_kind`. `index` is the
// node's rank.
void AddFailures(const Node& node, int index, const NodeResult& result, FailureKind failure_kind,
                 TestRecord& record) {
  std::string previous;
  for (int local_rank = 0; local_rank < result.workers_size(); ++local_rank) {
    const WorkerProgress& worker = result.workers(local_rank);
    if (ClassifyFailure(worker) != failure_kind) continue;
    std::string who = absl::StrCat(node.host(), ", worker ", local_rank);
    if (!node.gpus().empty()) {
      const auto gpu = static_cast<uint32_t>(local_rank % node.gpus_size());
      who = absl::StrCat(node.host(), ", ", NameGpu(node, gpu));
      if (failure_kind == FailureKind::kOwnError) record.failed_gpus[index].push_back(gpu);
    }
    std::string what =
        absl::StrCat("in phase ", Quoted(worker.current_phase()), ", ", worker.failure().message());
    if (record.cause.empty()) {
      record.cause = what;
      std::erase_if(record.cause, absl::ascii_isdigit);
      record.software_fault = worker.software_fault();
    }
    record.wrong_data = record.wrong_data || worker.wrong_data();
    for (const std::string& note : worker.failure().notes()) absl::StrAppend(&what, "; ", note);
    if (std::exchange(previous, what) != what && record.failures.size() < kFailuresMax) {
      record.failures.push_back(absl::StrCat(who, ": ", what));
    }
    if (record.hint.empty()) record.hint = worker.failure().hint();
  }
}

// Notes that NCCL may spread its sockets over several interfaces, since the connectivity test dials
// only the first of them.
void NoteOtherInterfaces(const Node& node, const Transport& transport, TestRecord& record) {
  if (!IsOnSockets(transport) || transport.adapters_size() < 2) return;
  const std::string names =
      absl::StrJoin(transport.adapters(), ", ",
                    [](std::string* out, const auto& adapter) { *out += adapter.name(); });
  record.failures.push_back(absl::StrCat(node.host(), ": NCCL may send over any of ", names,
                                         "; NCCL_SOCKET_IFNAME narrows that"));
}

}  // namespace

TestRecord RecordTest(const Report& report, const std::vector<int>& nodes,
                      const std::map<int, NodeResult>& results) {
  TestRecord record;
  std::vector<const WorkerProgress*> workers;
  FailureKind most_specific = FailureKind::kNone;
  for (const int node : nodes) {
    const auto result = results.find(node);
    if (result == results.end() || result->second.workers().empty()) {
      record.failures.push_back(report.nodes(node).host() + " gave no result");
      return record;
    }
    for (const WorkerProgress& worker : result->second.workers()) {
      workers.push_back(&worker);
      most_specific = std::max(most_specific, ClassifyFailure(worker));
      if (worker.teardown_trouble().empty()) continue;
      record.warnings.push_back(
          absl::StrCat(Printable(report.nodes(node).host()),
                       ": a test passed, but its teardown failed: ", worker.teardown_trouble()));
    }
  }
  record.phases = MergePhases(workers);
  for (const Phase& phase : record.phases) {
    if (phase.name() == kAllReducePhase) record.all_reduce = phase;
  }
  std::vector<double> ratings;
  for (const int node : nodes) {
    ratings.push_back(RatedBusbw(report.nodes(node), results.at(node).transport()));
    if (most_specific != FailureKind::kNone)
      AddFailures(report.nodes(node), node, results.at(node), most_specific, record);
  }
  record.rated_busbw = workers.size() > 1 ? *std::min_element(ratings.begin(), ratings.end()) : 0;
  if (most_specific != FailureKind::kNone && !record.wrong_data && nodes.size() == 2) {
    for (const int node : nodes)
      NoteOtherInterfaces(report.nodes(node), results.at(node).transport(), record);
  }
  return record;
}

}  // namespace muster::check
