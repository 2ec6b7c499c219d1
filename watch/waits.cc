#include "watch/waits.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/strings/match.h"
#include "watch/symptom.h"

namespace muster::watch {
namespace {

constexpr uint64_t kNoNumber = UINT64_MAX;
constexpr int kAnyRank = -1;
// A recv from any rank waits for its whole group, so only this many of those are followed.
constexpr size_t kAnyRankWaitsMax = 16;

// What is known of a rank that may be awaited.
enum class Knowledge {
  kReported,
  kSilent,
  kUnwatched,
  // It has failed because of another rank, and left no report.
  kCasualty,
};

Knowledge KnowledgeOf(const RankReport& report) {
  if (report.condition() == RankReport::STOPPED) return Knowledge::kSilent;
  if (report.has_state()) return Knowledge::kReported;
  if (SymptomOf(report) != Exit::NONE) return Knowledge::kCasualty;
  return report.condition() == RankReport::RUNNING ? Knowledge::kUnwatched : Knowledge::kSilent;
}

// The hook starts with the first group, so a rank without one has either made none or lost it.
bool SeemsToHaveNoGroup(const RankReport& report) {
  return !report.has_hook() && std::ranges::none_of(report.stack(), [](const v1::Frame& frame) {
    return absl::StrContains(frame.file(), "/torch/distributed/");
  });
}

// Files `rank` under the ranks that `wait` may be waiting for, unless it is known to have arrived.
// `is_first_meeting` says that nothing shows that every rank has called init_process_group.
void AddAwaited(Wait& wait, const RankReport& report, bool has_arrived, bool is_first_meeting) {
  switch (KnowledgeOf(report)) {
    case Knowledge::kReported:
      if (!has_arrived) wait.missing.push_back(report.rank());
      return;
    case Knowledge::kSilent:
      return wait.silent.push_back(report.rank());
    case Knowledge::kUnwatched:
      return (is_first_meeting && SeemsToHaveNoGroup(report) ? wait.missing : wait.unwatched)
          .push_back(report.rank());
    case Knowledge::kCasualty:
      return;
  }
}

const Call* FirstPending(const GroupState& state) {
  const auto found = std::ranges::find_if(state.calls(), &Call::pending);
  return found == state.calls().end() ? nullptr : &*found;
}

void AddCollectiveWait(const Reports& reports, const Group& group, std::vector<Wait>& waits) {
  uint64_t entered_by_all = kNoNumber;
  bool has_silent = false;
  for (const auto& [rank, state] : group.members) {
    const Knowledge knowledge = KnowledgeOf(reports[rank]);
    has_silent = has_silent || knowledge == Knowledge::kSilent;
    if (knowledge == Knowledge::kReported && (state == nullptr || !state->count_is_unknown()))
      entered_by_all = std::min(entered_by_all, state != nullptr ? state->entered() : 0);
  }
  Wait wait = {Wait::Kind::kCollective, group.example->name()};
  wait.number = kNoNumber;
  for (const auto& [rank, state] : group.members) {
    if (state == nullptr || state->queued() || !MayBeWaiting(reports[rank])) continue;
    const Call* call = FirstPending(*state);
    if (call == nullptr) {
      call = PresumedCall(reports[rank], *state);
      // Without a recorder, a call that another rank has yet to make cannot have finished.
      const bool is_ahead = state->entered() > entered_by_all;
      if (call != nullptr ? !is_ahead && !has_silent : !is_ahead || state->recorded()) continue;
    }
    wait.waiters.push_back(rank);
    const uint64_t number = call != nullptr ? call->number() : state->entered();
    if (number < wait.number || (number == wait.number && wait.call == nullptr)) wait.call = call;
    wait.number = std::min(wait.number, number);
  }
  if (wait.waiters.empty()) return;
  const bool is_first_meeting = wait.number == 1 && group.example->backend() != "gloo";
  for (const auto& [rank, state] : group.members) {
    if (std::ranges::binary_search(wait.waiters, rank)) continue;
    if (state != nullptr && state->count_is_unknown()) {
      wait.unwatched.push_back(rank);
      continue;
    }
    // A rank that has made the call, but is held up before it, or has quit in it, is not there.
    const Call* pending = state != nullptr ? FirstPending(*state) : nullptr;
    const bool has_arrived = state != nullptr && state->entered() >= wait.number &&
                             (pending == nullptr || pending->number() > wait.number);
    AddAwaited(wait, reports[rank], has_arrived, is_first_meeting);
  }
  waits.push_back(std::move(wait));
}

void AddWaitForGroup(const Reports& reports, const Group& group, std::vector<Wait>& waits) {
  Wait wait = {Wait::Kind::kMakingGroup, group.example->name()};
  for (const auto& [rank, state] : group.members) {
    const HookState& hook = reports[rank].state();
    if (state != nullptr && hook.has_making() && hook.making().group() == state->name() &&
        MayBeWaiting(reports[rank])) {
      wait.waiters.push_back(rank);
      wait.call = &hook.making().call();
    } else {
      AddAwaited(wait, reports[rank], /*has_arrived=*/state != nullptr, group.is_default);
    }
  }
  if (!wait.waiters.empty()) waits.push_back(std::move(wait));
}

void AddWaitForSplit(const Reports& reports, const Group& parent, std::vector<Wait>& waits) {
  Wait wait = {Wait::Kind::kMakingGroup, ""};
  uint64_t groups_named = kNoNumber;
  for (const auto& [rank, state] : parent.members) {
    const HookState& hook = reports[rank].state();
    if (state == nullptr || hook.making().parent() != state->name() || !MayBeWaiting(reports[rank]))
      continue;
    wait.waiters.push_back(rank);
    wait.call = &hook.making().call();
    wait.group_name = hook.making().group();
    groups_named = std::min(groups_named, hook.groups_named());
  }
  if (wait.waiters.empty()) return;
  for (const auto& [rank, state] : parent.members) {
    if (!std::ranges::binary_search(wait.waiters, rank))
      AddAwaited(wait, reports[rank], reports[rank].state().groups_named() >= groups_named, false);
  }
  waits.push_back(std::move(wait));
}

class Transfers {
 public:
  Transfers(const Reports& reports, const std::vector<Group>& groups)
      : reports_(reports), groups_(groups) {
    for (const RankReport& report : reports) {
      for (const Channel& channel : report.state().channels())
        channels_[{report.rank(), channel.peer(), channel.group()}] = &channel;
    }
  }

  void AddWait(const RankReport& report, std::vector<Wait>& waits) {
    if (!report.state().has_transfer() || !MayBeWaiting(report)) return;
    const HookState::Transfer& transfer = report.state().transfer();
    Wait wait = {Wait::Kind::kTransfer, transfer.group(), &transfer.call(), 0, {report.rank()}};
    if (transfer.peer() == kAnyRank) AwaitWholeGroup(report.rank(), wait);
    for (const Channel& channel : report.state().channels()) {
      if (channel.peer() < 0 || static_cast<size_t>(channel.peer()) >= reports_.size()) continue;
      const RankReport& peer = reports_[static_cast<size_t>(channel.peer())];
      const bool is_latest = channel.peer() == transfer.peer();
      if (KnowledgeOf(peer) == Knowledge::kReported || is_latest)
        AddAwaited(wait, peer, IsMatched(report.rank(), channel), /*is_first_meeting=*/false);
    }
    std::ranges::sort(wait.missing);
    wait.missing.erase(std::unique(wait.missing.begin(), wait.missing.end()), wait.missing.end());
    if (transfer.call().pending() || !wait.missing.empty() || !wait.silent.empty())
      waits.push_back(std::move(wait));
  }

 private:
  const Channel& Find(uint32_t rank, int64_t peer, const std::string& group) const {
    const auto found = channels_.find({rank, peer, group});
    return found == channels_.end() ? Channel::default_instance() : *found->second;
  }

  bool IsMatched(uint32_t rank, const Channel& own) const {
    const auto peer = static_cast<uint32_t>(own.peer());
    const Channel& other = Find(peer, rank, own.group());
    const uint64_t taken = other.received() + Find(peer, kAnyRank, own.group()).received();
    return own.received() <= other.sent() && own.sent() <= taken;
  }

  void AwaitWholeGroup(uint32_t receiver, Wait& wait) {
    if (++any_rank_waits_ > kAnyRankWaitsMax) return;
    for (const Group& group : groups_) {
      if (group.example->name() != wait.group_name ||
          !std::ranges::binary_search(group.members, receiver, {}, &Group::Member::rank)) {
        continue;
      }
      for (const Group::Member& member : group.members) {
        if (member.rank != receiver) AddAwaited(wait, reports_[member.rank], false, false);
      }
      return;
    }
  }

  const Reports& reports_;
  const std::vector<Group>& groups_;
  std::map<std::tuple<uint32_t, int64_t, std::string_view>, const Channel*> channels_;
  size_t any_rank_waits_ = 0;
};

// Removes from a graph every vertex that has no edge left to another. `in[v]` lists the vertices
// with an edge to v.
void RemoveDeadEnds(const std::vector<std::vector<size_t>>& out,
                    const std::vector<std::vector<size_t>>& in, std::vector<bool>& removed) {
  std::vector<size_t> edges_left(out.size());
  std::vector<size_t> dead_ends;
  for (size_t vertex = 0; vertex < out.size(); ++vertex) {
    edges_left[vertex] = static_cast<size_t>(
        std::ranges::count_if(out[vertex], [&removed](size_t to) { return !removed[to]; }));
    if (edges_left[vertex] == 0 && !removed[vertex]) dead_ends.push_back(vertex);
  }
  while (!dead_ends.empty()) {
    const size_t vertex = dead_ends.back();
    dead_ends.pop_back();
    removed[vertex] = true;
    for (const size_t from : in[vertex]) {
      if (!removed[from] && --edges_left[from] == 0) dead_ends.push_back(from);
    }
  }
}

}  // namespace

std::vector<Wait> FindWaits(const Reports& reports, const std::vector<Group>& groups) {
  std::vector<Wait> waits;
  for (const Group& group : groups) AddCollectiveWait(reports, group, waits);
  if (std::ranges::any_of(reports, [](const auto& each) { return each.state().has_making(); })) {
    for (const Group& group : CollectGroups(reports, /*merge_backends=*/true)) {
      AddWaitForGroup(reports, group, waits);
      AddWaitForSplit(reports, group, waits);
    }
  }
  Transfers transfers(reports, groups);
  for (const RankReport& report : reports) transfers.AddWait(report, waits);
  return waits;
}

std::vector<Wait> FindCycles(const std::vector<Wait>& waits, size_t world_size) {
  // The vertices are the ranks and then the waits, which keeps the number of edges linear.
  std::vector<std::vector<size_t>> out(world_size + waits.size());
  std::vector<std::vector<size_t>> in(out.size());
  const auto add_edge = [&](size_t from, size_t to) {
    out[from].push_back(to);
    in[to].push_back(from);
  };
  for (size_t vertex = world_size; const Wait& wait : waits) {
    for (const uint32_t rank : wait.waiters) add_edge(rank, vertex);
    for (const uint32_t rank : wait.missing) add_edge(vertex, rank);
    ++vertex;
  }
  std::vector<bool> removed(out.size());
  RemoveDeadEnds(out, in, removed);
  RemoveDeadEnds(in, out, removed);
  std::vector<Wait> cycles;
  for (size_t i = 0; i < waits.size(); ++i) {
    if (removed[world_size + i]) continue;
    std::erase_if(cycles.emplace_back(waits[i]).missing,
                  [&removed](uint32_t rank) { return removed[rank]; });
  }
  return cycles;
}

}  // namespace muster::watch
