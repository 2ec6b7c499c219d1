#include "watch/stacks.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "watch/describe_rank.h"

namespace muster::watch {
namespace {

constexpr size_t kHostsPerStackMax = 256;

std::string RemarkOn(const RankReport& report) {
  switch (report.condition()) {
    case RankReport::RUNNING:
      return report.stack_problem();
    case RankReport::HOLDS_GIL:
      return "holds the GIL";
    case RankReport::STOPPED:
      return "stopped by a signal";
    case RankReport::IN_KERNEL:
      return "blocked in the kernel";
    case RankReport::EXITING:
      return "exiting";
    case RankReport::EXITED:
      return report.exit().succeeded() ? "exited with code 0" : "failed";
    default:
      return "no answer from the launcher";
  }
}

v1::Stack MakeStack(const std::vector<const RankReport*>& alike) {
  v1::Stack stack;
  Ranks ranks;
  std::set<std::string> hosts;
  for (const RankReport* report : alike) {
    ranks.push_back(report->rank());
    if (hosts.size() < kHostsPerStackMax && hosts.insert(report->host()).second)
      stack.add_hosts(report->host());
  }
  // A list that is cut short would mislead.
  if (hosts.size() == kHostsPerStackMax) stack.clear_hosts();
  stack.set_ranks(ToRankSet(ranks).ToString());
  if (alike.size() == 1) stack.set_pid(alike[0]->pid());
  *stack.mutable_frames() = alike[0]->stack();
  stack.set_remark(RemarkOn(*alike[0]));
  return stack;
}

}  // namespace

v1::JobStacks GroupStacks(const Reports& reports) {
  std::map<std::string, std::vector<const RankReport*>> by_stack;
  for (const RankReport& report : reports) {
    std::string key = RemarkOn(report);
    for (const v1::Frame& frame : report.stack())
      absl::StrAppend(&key, "\n", frame.file(), ":", frame.line(), ":", frame.function());
    // A rank's other threads and processes are shown right after it, so it stands alone.
    if (!report.other_stacks().empty()) absl::StrAppend(&key, "\n", report.rank());
    by_stack[key].push_back(&report);
  }
  std::vector<std::vector<const RankReport*>> groups;
  groups.reserve(by_stack.size());
  for (auto& [key, alike] : by_stack) groups.push_back(std::move(alike));
  std::ranges::sort(groups, {},
                    [](const auto& alike) { return std::pair(alike.size(), alike[0]->rank()); });

  v1::JobStacks result;
  RankSet omitted;
  size_t bytes = 0;
  const auto add = [&](v1::Stack stack) {
    // The rest of the limit is kept for `omitted_ranks`.
    const bool fits = (bytes += stack.ByteSizeLong() + 8) <= kStacksBytesMax / 2;
    if (fits) *result.add_stacks() = std::move(stack);
    return fits;
  };
  for (const std::vector<const RankReport*>& alike : groups) {
    bool fits = add(MakeStack(alike));
    for (v1::Stack other : alike[0]->other_stacks()) {
      other.set_ranks(absl::StrCat(alike[0]->rank()));
      other.add_hosts(alike[0]->host());
      fits = add(std::move(other));
    }
    if (fits) continue;
    for (const RankReport* report : alike) omitted.Add(RankSet::Of(report->rank()));
  }
  result.set_omitted_ranks(omitted.ToString());
  return result;
}

}  // namespace muster::watch
