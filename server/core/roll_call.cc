#include "server/core/roll_call.h"

#include <algorithm>
#include <set>
#include <span>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "proto/describe.h"
#include "proto/messages.h"

namespace muster::core {
namespace {

// Ranks that each wait for a key of their own make a state each.
constexpr size_t kNotesMax = 20;

// The state's first rank, and the state.
std::pair<uint32_t, v1::MemberState> Merge(std::span<const Sighting> sightings) {
  const Sighting& first = sightings.front();
  v1::MemberState state;
  state.set_presence(first.presence);
  state.set_waiting(first.waiting);
  RankSet ranks;
  std::set<absl::string_view, decltype(&NaturalLess)> hosts(&NaturalLess);
  std::optional<absl::Time> since;
  for (const Sighting& sighting : sightings) {
    ranks.Add(sighting.ranks);
    if (sighting.process != nullptr) hosts.insert(sighting.process->host());
    if (sighting.since && (!since || *sighting.since < *since)) since = sighting.since;
  }
  state.set_ranks(ranks.ToString());
  for (const absl::string_view host : hosts) state.add_hosts(std::string(host));
  if (since) *state.mutable_since() = ToProto(*since);
  if (sightings.size() == 1 && first.process != nullptr && first.presence != v1::NOT_SEEN) {
    state.set_pid(first.process->pid());
    *state.mutable_addresses() = first.process->addresses();
  }
  return {ranks.empty() ? UINT32_MAX : ranks.first(), std::move(state)};
}

}  // namespace

void RollCall::Add(Sighting sighting) {
  if (sighting.ranks.empty() && sighting.process == nullptr) return;
  std::vector<Sighting>& group = groups_[{sighting.presence, sighting.waiting}];
  group.push_back(std::move(sighting));
}

std::vector<v1::MemberState> RollCall::States() const {
  std::multimap<uint32_t, v1::MemberState> ordered;
  for (const auto& [key, group] : groups_) {
    if (group.size() > singly_max_ || key.first == v1::NOT_SEEN) {
      ordered.insert(Merge(group));
    } else {
      for (const Sighting& sighting : group) ordered.insert(Merge({&sighting, 1}));
    }
  }
  std::vector<v1::MemberState> states;
  states.reserve(ordered.size());
  for (auto& [first_rank, state] : ordered) states.push_back(std::move(state));
  return states;
}

void RollCall::AppendTo(v1::Problem& problem, absl::string_view noun) const {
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

std::string DescribeTurnout(uint32_t arrived, uint32_t expected, absl::string_view noun) {
  return absl::StrCat(arrived, " of ", Count(expected, noun), " arrived");
}

}  // namespace muster::core
