#include "watch/groups.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "watch/symptom.h"

namespace muster::watch {
namespace {

// The groups of a job may have this many members in all, for each rank. No honest job has more,
// since a hook reports no more groups than this.
constexpr size_t kMembershipsPerRankMax = 256;
constexpr size_t kMembershipsMax = size_t{32} << 20;

std::string GroupKey(const HookState& hook, const GroupState& state, bool merge_backends) {
  std::string key =
      absl::StrCat(hook.generation(), " ", merge_backends ? "" : state.backend(), " ");
  for (const Stride& stride : state.members())
    absl::StrAppend(&key, stride.first(), ",", stride.count(), ",", stride.step(), ",");
  return absl::StrCat(key, " ", state.name());
}

// Returns no members unless the strides are ascending ranks of the job.
std::vector<Group::Member> ExpandMembers(const GroupState& state, size_t world_size,
                                         size_t& budget) {
  std::vector<Group::Member> members;
  for (const Stride& stride : state.members()) {
    for (uint64_t i = 0, rank = stride.first(); i < stride.count(); ++i, rank += stride.step()) {
      if (budget == 0 || rank >= world_size || (!members.empty() && rank <= members.back().rank))
        return {};
      --budget;
      members.push_back({static_cast<uint32_t>(rank)});
    }
  }
  return members;
}

}  // namespace

std::vector<Group> CollectGroups(const Reports& reports, bool merge_backends) {
  std::vector<Group> groups;
  std::map<std::string, size_t> indexes;
  size_t budget = std::min(kMembershipsPerRankMax * reports.size(), kMembershipsMax);
  for (uint32_t rank = 0; rank < reports.size(); ++rank) {
    const HookState& hook = reports[rank].state();
    for (const GroupState& state : hook.groups()) {
      const auto [entry, is_new] =
          indexes.try_emplace(GroupKey(hook, state, merge_backends), groups.size());
      if (is_new)
        groups.push_back(
            {&state, state.name() == "0", ExpandMembers(state, reports.size(), budget)});
      std::vector<Group::Member>& members = groups[entry->second].members;
      const auto member = std::ranges::lower_bound(members, rank, {}, &Group::Member::rank);
      if (member != members.end() && member->rank == rank) member->state = &state;
    }
  }
  return groups;
}

bool MayBeWaiting(const RankReport& report) {
  if (!report.has_state() || report.condition() == RankReport::STOPPED) return false;
  const bool has_ended = report.condition() >= RankReport::EXITING || report.state().has_left();
  return !has_ended || SymptomOf(report) != Exit::NONE;
}

const Call* PresumedCall(const RankReport& report, const GroupState& state) {
  if (state.calls().empty() || !MayBeWaiting(report)) return nullptr;
  const Call& last = *state.calls().rbegin();
  const bool has_failed = state.recorded() && &state == &report.state().groups(0) &&
                          SymptomOf(report) != Exit::NONE && !report.state().has_transfer() &&
                          !report.state().has_making();
  return last.implicit() || has_failed ? &last : nullptr;
}

}  // namespace muster::watch
