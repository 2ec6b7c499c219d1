#include "server/core/common/rank_summary.h"

#include <algorithm>
#include <set>
#include <span>

#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "base/natural_order.h"
#include "proto/describe.h"
#include "proto/messages.h"

namespace muster::core {
namespace {

// Ranks that each wait for a key of their own make a state each.
constexpr size_t kNotesMax = 20;
constexpr int kSharedHostsMax = 64;

// The state's first rank, and the state.
std::pair<uint32_t, v1::MemberState> Merge(std::span<const RankState> rank_states) {
  const RankState& first = rank_states.front();
  v1::MemberState state;
  state.set_presence(first.presence);
  state.set_waiting(first.waiting);
  RankSet ranks;
  std::set<absl::string_view, decltype(&NaturalLess)> hosts(&NaturalLess);
  std::optional<absl::Time> since;
  for (const RankState& rank_state : rank_states) {
    ranks.Add(rank_state.ranks);
    if (rank_state.process != nullptr) hosts.insert(rank_state.process->host());
    if (rank_state.since && (!since || *rank_state.since < *since)) since = rank_state.since;
  }
  state.set_ranks(ranks.ToString());
  for (const absl::string_view host : hosts) state.add_hosts(std::string(host));
  if (since) *state.mutable_since() = ToProto(*since);
  if (rank_states.size() == 1 && first.process != nullptr && first.presence != v1::NOT_SEEN) {
    state.set_pid(first.process->pid());
    *state.mutable_addresses() = first.process->addresses();
  }
  return {ranks.empty() ? UINT32_MAX : ranks.first(), std::move(state)};
}

}  // namespace

void RankSummary::Add(RankState rank_state) {
  if (rank_state.ranks.empty() && rank_state.process == nullptr) return;
  std::vector<RankState>& group = groups_[{rank_state.presence, rank_state.waiting}];
  group.push_back(std::move(rank_state));
}

std::vector<v1::MemberState> RankSummary::States() const {
  std::multimap<uint32_t, v1::MemberState> ordered;
  for (const auto& [key, group] : groups_) {
    if (group.size() > listed_max_ || key.first == v1::NOT_SEEN) {
      ordered.insert(Merge(group));
    } else {
      for (const RankState& rank_state : group) ordered.insert(Merge({&rank_state, 1}));
    }
  }
  std::vector<v1::MemberState> states;
  states.reserve(ordered.size());
  for (auto& [first_rank, state] : ordered) states.push_back(std::move(state));
  return states;
}

void RankSummary::AppendTo(v1::Problem& problem, absl::string_view noun) const {
  RankSet waiting_elsewhere;
  size_t notes = 0;
  for (v1::MemberState& state : States()) {
    if (state.presence() != v1::ALIVE || state.waiting().empty() || ++notes <= kNotesMax) {
      problem.add_notes(Describe(state, noun));
    } else {
      waiting_elsewhere.Add(RankSet::Parse(state.ranks()).value_or(RankSet()));
    }
    *problem.add_missing() = std::move(state);
  }
  if (!waiting_elsewhere.empty()) {
    problem.add_notes("also alive but waiting elsewhere: " + waiting_elsewhere.Describe(noun));
  }
}

void ShortenMissing(v1::Problem& problem) {
  google::protobuf::RepeatedPtrField<v1::MemberState> states;
  states.Swap(problem.mutable_missing());
  RankSet waiting_elsewhere;
  size_t waiting = 0;
  for (v1::MemberState& state : states) {
    if (state.presence() == v1::ALIVE && !state.waiting().empty() && ++waiting > kNotesMax) {
      waiting_elsewhere.Add(RankSet::Parse(state.ranks()).value_or(RankSet()));
      continue;
    }
    if (state.hosts_size() > kSharedHostsMax) state.clear_hosts();
    *problem.add_missing() = std::move(state);
  }
  if (!waiting_elsewhere.empty()) AddWaitingElsewhere(waiting_elsewhere, problem);
}

void AddWaitingElsewhere(const RankSet& ranks, v1::Problem& problem) {
  v1::MemberState& state = *problem.add_missing();
  state.set_ranks(ranks.ToString());
  state.set_presence(v1::ALIVE);
  state.set_waiting("elsewhere");
}

std::string DescribeArrivals(uint32_t arrived, uint32_t expected, absl::string_view noun) {
  return absl::StrCat(arrived, " of ", Count(expected, noun), " arrived");
}

}  // namespace muster::core
