// `measure_growth HOSTS` runs pure code whose work depends on the size of a job, and prints the CPU
// seconds of each operation as JSON. bench/large_jobs.py compares two sizes.
#include <ctime>
#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/host_file.h"
#include "base/host_list.h"
#include "base/host_ranges.h"
#include "base/rank_set.h"
#include "ssh/coordinator.h"
#include "ssh/line_merger.h"
#include "ssh/message_merger.h"
#include "ssh/verdict.h"
#include "ssh/wire_format.h"
#include "watch/diagnose.h"
#include "watch/stacks.h"

namespace muster {
namespace {

constexpr uint32_t kRanksPerHost = 8;

void Require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

double CpuSecondsOf(const std::function<void()>& work) {
  const std::clock_t began = std::clock();
  work();
  return static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC;
}

// Two of every three numbers are used, so that the names do not fold into one range.
std::vector<std::string> MakeHostNames(uint32_t count) {
  std::vector<std::string> hosts;
  hosts.reserve(count);
  for (uint32_t i = 0; i < count; ++i) hosts.push_back(absl::StrCat("gpu-", i * 3 / 2));
  return hosts;
}

void ReadAndFoldHosts(const std::vector<std::string>& hosts) {
  const auto read = ParseHostFile(absl::StrJoin(hosts, " slots=8\n"));
  Require(ExpandHosts(FoldHosts(read.value())).value() == hosts, "the hosts have changed");
  Require(UnfoldHosts(FoldHostsInOrder(hosts), hosts.size()) == hosts, "the hosts have changed");
}

void CombineRankSets(uint32_t ranks) {
  RankSet even;
  for (uint32_t rank = 0; rank < ranks; rank += 2) even.Add(RankSet::Of(rank));
  const RankSet odd = RankSet::Span(0, ranks).Minus(RankSet::Parse(even.ToString()).value());
  Require(odd.Intersection(even).empty() && !odd.Describe().empty(), "the sets overlap");
}

// Each rank has a stack of its own, and belongs to `groups` groups of eight and to the default one,
// in which all but rank 1 wait.
watch::Reports MakeStalledRanks(uint32_t ranks, uint32_t groups) {
  watch::Reports reports(ranks);
  for (uint32_t rank = 0; rank < ranks; ++rank) {
    watch::RankReport& report = reports[rank];
    report.set_rank(rank);
    report.set_host(absl::StrCat("gpu-", rank / kRanksPerHost));
    report.set_condition(watch::RankReport::RUNNING);
    report.add_stack()->set_file("train.py");
    report.mutable_stack(0)->set_line(rank);
    for (uint32_t index = 0; index <= groups; ++index) {
      watch::GroupState& group = *report.mutable_state()->add_groups();
      group.set_name(absl::StrCat(index));
      group.set_recorded(true);
      watch::Stride& members = *group.add_members();
      members.set_first(index == 0 ? 0 : rank - rank % kRanksPerHost);
      members.set_count(index == 0 ? ranks : kRanksPerHost);
      members.set_step(1);
      group.set_entered(rank == 1 ? 1 : 2);
      watch::Call& call = *group.add_calls();
      call.set_number(group.entered());
      call.set_operation("all_reduce");
      call.set_pending(rank != 1 && index == 0);
    }
  }
  return reports;
}

double TimeDiagnosis(const watch::Reports& reports) {
  return CpuSecondsOf([&] {
    const auto diagnosis = watch::DiagnoseStall(reports, absl::Seconds(30));
    Require(diagnosis && diagnosis->culprits() == "1", "the wrong rank was blamed");
  });
}

// Every host gets ready, says something of its own, and then fails with an error of its own. In a
// check, the first host gives a report instead.
void RunOverSsh(const std::vector<std::string>& hosts, bool is_check) {
  ssh::Job job;
  job.logins = hosts;
  job.is_check = is_check;
  job.nodes_max = static_cast<int>(hosts.size());
  ssh::Coordinator coordinator(job);
  ssh::MessageMerger merger(job.logins);
  const absl::Time now = absl::UnixEpoch();
  const auto from_each = [&](size_t first,
                             const std::function<void(size_t, ssh::FromHost&)>& fill) {
    for (size_t host = first; host < hosts.size(); ++host) {
      ssh::FromHost message;
      fill(host, message);
      coordinator.OnMessage(host, message, now);
      coordinator.Advance(now);
      merger.TakeDue(coordinator.running(), coordinator.finished(), now);
    }
  };
  from_each(0,
            [&](size_t host, auto& message) { message.mutable_ready()->set_network(hosts[host]); });
  from_each(
      1, [](size_t /*host*/, auto& message) { message.mutable_probed()->set_address("10.0.0.1"); });
  Require(coordinator.running().size() == hosts.size(), "the hosts were not started");
  for (size_t host = 0; host < hosts.size(); ++host) {
    ssh::ConsoleMessage message;
    message.set_label("muster:");
    message.set_text(absl::StrCat("this is node ", host));
    merger.Add(host, message, now);
  }
  from_each(0, [&](size_t host, ssh::FromHost& message) {
    if (host > 0 || !is_check) {
      *message.mutable_result()->mutable_fault() = ssh::ToFault(Failure(hosts[host] + " failed"));
      return;
    }
    check::Report report;
    for (const std::string& name : hosts) {
      check::Node& node = *report.add_nodes();
      node.set_list_name(name);
      node.set_usable(true);
    }
    message.mutable_result()->set_report(report.SerializeAsString());
  });
  std::vector<std::string> warnings;
  Require(is_check ? !ssh::VerdictOfCheck(job, coordinator.outcome())->passed()
                   : !ssh::VerdictOfRun(job, coordinator.outcome(), warnings).status.ok(),
          "the failures were overlooked");
}

void MergeLongLine(uint32_t pieces) {
  ssh::LineMerger merger;
  for (uint32_t i = 0; i < pieces; ++i) merger.Add(0, "........");
  Require(!merger.End(0).empty(), "the line was lost");
}

nlohmann::ordered_json Measure(uint32_t host_count) {
  constexpr uint32_t kRanksWithManyGroups = 1024;
  constexpr uint32_t kHostsPerGroup = 64;
  const std::vector<std::string> hosts = MakeHostNames(host_count);
  const uint32_t ranks = host_count * kRanksPerHost;
  nlohmann::ordered_json seconds;
  seconds["hosts"] = CpuSecondsOf([&] { ReadAndFoldHosts(hosts); });
  seconds["rank_sets"] = CpuSecondsOf([&] { CombineRankSets(ranks); });
  const watch::Reports reports = MakeStalledRanks(ranks, 2);
  seconds["stall_ranks"] = TimeDiagnosis(reports);
  seconds["stall_groups"] =
      TimeDiagnosis(MakeStalledRanks(kRanksWithManyGroups, host_count / kHostsPerGroup));
  seconds["stacks"] = CpuSecondsOf([&] { watch::GroupStacks(reports); });
  seconds["ssh_run"] = CpuSecondsOf([&] { RunOverSsh(hosts, /*is_check=*/false); });
  seconds["ssh_check"] = CpuSecondsOf([&] { RunOverSsh(hosts, /*is_check=*/true); });
  seconds["ssh_line"] = CpuSecondsOf([&] { MergeLongLine(host_count); });
  return seconds;
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: measure_growth HOSTS\n";
    return 2;
  }
  std::cout << muster::Measure(static_cast<uint32_t>(std::stoul(argv[1]))) << "\n";
  return 0;
}
