// `bench diagnose`. The simulated job has nodes of eight ranks. Each rank belongs to the default
// group, to its node's group and to a group across the nodes, and reports its calls as
// the hook does: six before one that is pending, and two of any other group.
#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "base/time.h"
#include "bench/fatal_error.h"
#include "bench/subcommands.h"
#include "watch/diagnose.h"

namespace muster::bench {
namespace {

constexpr uint32_t kRanksPerNode = 8;
constexpr uint64_t kFinishedCalls = 1000;
enum GroupIndex { kDefaultGroup, kWithinNode, kAcrossNodes };

watch::Call& Enter(watch::RankReport& report, int group_index, uint64_t elements = 4096) {
  watch::GroupState& group = *report.mutable_state()->mutable_groups(group_index);
  group.set_entered(group.entered() + 1);
  watch::Call& call = *group.add_calls();
  call.set_number(group.entered());
  call.set_operation("all_reduce");
  call.set_elements(elements);
  call.set_type("BFloat16");
  call.set_pending(group.entered() > kFinishedCalls);
  call.mutable_site()->set_file("llama/parallel/layers.py");
  call.mutable_site()->set_function("forward");
  return call;
}

void AddGroup(watch::RankReport& report, uint32_t name, uint32_t first, uint32_t count,
              uint32_t step) {
  watch::GroupState& group = *report.mutable_state()->add_groups();
  group.set_name(absl::StrCat(name));
  group.set_backend("nccl");
  group.set_recorded(true);
  watch::Stride& members = *group.add_members();
  members.set_first(first);
  members.set_count(count);
  members.set_step(step);
  group.set_entered(kFinishedCalls - 6);
  while (group.entered() < kFinishedCalls) Enter(report, report.state().groups_size() - 1);
}

// `stall` makes a rank enter the calls that it is stuck in.
double TimeOne(uint32_t ranks, const std::string& culprits,
               const std::function<void(watch::RankReport&)>& stall) {
  std::vector<std::string> answers;
  for (uint32_t rank = 0; rank < ranks; ++rank) {
    const uint32_t node = rank / kRanksPerNode;
    const uint32_t local_rank = rank % kRanksPerNode;
    watch::RankReport report;
    report.set_rank(rank);
    report.set_host(absl::StrCat("gpu-", node));
    report.set_condition(watch::RankReport::RUNNING);
    AddGroup(report, 0, 0, ranks, 1);
    AddGroup(report, 1 + kRanksPerNode + node, node * kRanksPerNode, kRanksPerNode, 1);
    AddGroup(report, 1 + local_rank, local_rank, ranks / kRanksPerNode, kRanksPerNode);
    stall(report);
    for (watch::GroupState& group : *report.mutable_state()->mutable_groups()) {
      if (group.entered() == kFinishedCalls) group.mutable_calls()->DeleteSubrange(0, 4);
    }
    answers.push_back(report.SerializeAsString());
  }
  const absl::Time began = Now();
  watch::Reports reports(ranks);
  for (uint32_t rank = 0; rank < ranks; ++rank) reports[rank].ParseFromString(answers[rank]);
  const std::optional<v1::Diagnosis> diagnosis = watch::DiagnoseStall(reports, absl::Seconds(30));
  const double seconds = absl::ToDoubleSeconds(Now() - began);
  Require(diagnosis && diagnosis->culprits() == culprits, "the wrong rank was blamed");
  return seconds;
}

}  // namespace

void TimeDiagnoses(uint32_t ranks) {
  const uint32_t odd = ranks / 3;
  const std::string culprit = absl::StrCat(odd);
  nlohmann::ordered_json seconds;
  seconds["a missing rank"] = TimeOne(ranks, culprit, [odd](watch::RankReport& report) {
    const bool shares_node = report.rank() / kRanksPerNode == odd / kRanksPerNode;
    if (report.rank() != odd) Enter(report, shares_node ? kWithinNode : kAcrossNodes);
  });
  seconds["a mismatch"] = TimeOne(ranks, culprit, [odd](watch::RankReport& report) {
    Enter(report, kDefaultGroup, report.rank() == odd ? 1 : 4096);
  });
  seconds["a cycle"] = TimeOne(ranks, culprit, [odd](watch::RankReport& report) {
    Enter(report, report.rank() == odd ? kAcrossNodes : kDefaultGroup);
  });
  seconds["all arrived"] =
      TimeOne(ranks, "", [](watch::RankReport& report) { Enter(report, kDefaultGroup); });
  std::cout << seconds << "\n";
}

}  // namespace muster::bench
