#include "server/core/collectives/many_rounds.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "server/core/collectives/round.h"
#include "server/core/common/summary_reuse.h"

namespace muster::core {
namespace {

// Rounds build their own diagnoses if that describes each rank at most this often, on average.
constexpr uint64_t kDescriptionsPerRankMax = 8;
// The same, for rounds with different groups. A rank may well be in a few dozen groups.
constexpr uint64_t kDescriptionsAcrossGroupsMax = 64;
// A round that waits for no more ranks than this always describes them itself.
constexpr uint32_t kFewMissing = 8;
constexpr size_t kExampleRounds = 3;
// Rounds that time out within this time get the same diagnosis, in which they all still wait.
constexpr absl::Duration kTimeoutsTogether = absl::Milliseconds(500);
// States with more ranges than this are not worked out again for each round.
constexpr size_t kRangesPerRoundMax = 160;

uint32_t CountMissing(const Round& round) { return round.group().size() - round.arrived().size(); }

uint64_t CountMissing(const std::vector<const Round*>& rounds) {
  uint64_t missing = 0;
  for (const Round* round : rounds) missing += CountMissing(*round);
  return missing;
}

std::string ListExamples(const std::vector<const Round*>& rounds) {
  std::vector<std::string> examples;
  for (const Round* round : rounds) {
    if (examples.size() == kExampleRounds) break;
    examples.push_back(absl::StrCat(round->arrived().Describe(), " at ", round->title()));
  }
  return absl::StrJoin(examples, ", ");
}

// Returns the states in `details` with their ranks, or nothing if they have too many ranges.
std::vector<std::pair<RankSet, v1::MemberState>> ParseStates(const v1::Problem& details) {
  std::vector<std::pair<RankSet, v1::MemberState>> states;
  size_t ranges = 0;
  for (const v1::MemberState& state : details.missing()) {
    states.emplace_back(RankSet::Parse(state.ranks()).value_or(RankSet()), state);
    ranges += states.back().first.ranges().size();
    if (ranges > kRangesPerRoundMax) return {};
  }
  return states;
}

}  // namespace

void ManyRounds::Diagnosis::AddDetails(const RankSet& missing, v1::Problem& problem) const {
  if (!missing.empty() && missing != absent) {
    problem.add_notes("not arrived at this one: " + missing.Describe());
  }
  problem.add_notes(summary);
  for (const std::string& note : notes) problem.add_notes(note);
  RankSet unknown = missing;
  for (const auto& [ranks, state] : states) {
    const RankSet part = ranks.Intersection(unknown);
    if (part.empty()) continue;
    unknown.Remove(part);
    v1::MemberState& added = *problem.add_missing() = state;
    if (part == ranks) continue;
    added.set_ranks(part.ToString());
    if (added.hosts_size() > 1) added.clear_hosts();
  }
  if (unknown.empty()) return;
  v1::MemberState& rest = *problem.add_missing();
  rest.set_ranks(unknown.ToString());
  rest.set_presence(v1::NOT_SEEN);
}

ManyRounds::ManyRounds(Context& context, std::function<std::vector<const Round*>()> list,
                       std::function<void(const RankSet&, RankSummary&)> explain)
    : context_(context), list_(std::move(list)), explain_(std::move(explain)) {}

ManyRounds::Diagnosis* ManyRounds::Find(const Round& round) {
  if (CountMissing(round) <= kFewMissing) return nullptr;
  const absl::Duration age = context_.now - built_;
  const bool is_costly = age < kProgressInterval && MayReuseSummary(rounds_, age);
  if ((changes_ == 0 && age < kTimeoutsTogether) || (changes_ < rounds_ / 8 && is_costly)) {
    Diagnosis* diagnosis = FindBuilt(round);
    // A round's diagnosis must never call a rank absent that has entered that round.
    if (diagnosis == nullptr || !diagnosis->absent.Intersects(round.arrived())) return diagnosis;
  }
  Rebuild();
  return FindBuilt(round);
}

ManyRounds::Diagnosis* ManyRounds::FindBuilt(const Round& round) {
  if (diagnoses_.empty()) return nullptr;
  auto found = diagnoses_.find(round.group().ToString());
  if (found == diagnoses_.end()) found = diagnoses_.find("");
  return found == diagnoses_.end() ? nullptr : &found->second;
}

void ManyRounds::Rebuild() {
  const std::vector<const Round*> all = list_();
  diagnoses_.clear();
  built_ = context_.now;
  rounds_ = all.size();
  changes_ = 0;
  std::map<std::string, std::vector<const Round*>> by_group;
  for (const Round* round : all) {
    if (round->open() && !round->arrived().empty())
      by_group[round->group().ToString()].push_back(round);
  }
  std::vector<const Round*> others;
  RankSet ranks_of_others;
  for (const auto& [text, rounds] : by_group) {
    const RankSet& group = rounds.front()->group();
    if (CountMissing(rounds) > kDescriptionsPerRankMax * group.size()) {
      diagnoses_[text] = DiagnoseGroup(rounds);
    } else {
      others.insert(others.end(), rounds.begin(), rounds.end());
      ranks_of_others.Add(group);
    }
  }
  if (CountMissing(others) <= kDescriptionsAcrossGroupsMax * ranks_of_others.size()) return;
  Diagnosis& mixed = diagnoses_[""];
  mixed.states = ParseStates(Explain(ranks_of_others));
  mixed.summary = absl::StrCat(others.size(), " collectives with overlapping groups are open: ",
                               ListExamples(others), ", and so on");
  mixed.hint = "every rank of a collective must give the same name and the same group";
}

v1::Problem ManyRounds::Explain(const RankSet& ranks) const {
  RankSummary rank_summary;
  explain_(ranks, rank_summary);
  v1::Problem details;
  rank_summary.AppendTo(details);
  ShortenMissing(details);
  return details;
}

ManyRounds::Diagnosis ManyRounds::DiagnoseGroup(const std::vector<const Round*>& rounds) const {
  Diagnosis diagnosis;
  RankSet entered;
  // A rank that runs ahead also opens many rounds. Names differ only if different ranks chose them.
  std::vector<const Round*> separate;
  for (const Round* round : rounds) {
    if (!round->arrived().Intersects(entered)) separate.push_back(round);
    entered.Add(round->arrived());
  }
  if (separate.size() > rounds.size() / 2) {
    diagnosis.summary = absl::StrCat(Count(entered.size(), "rank"), " wait under ", separate.size(),
                                     " names, with ", ListExamples(separate), ", and so on");
    diagnosis.hint = kNamesHint;
  } else {
    diagnosis.summary = absl::StrCat(rounds.size(), " collectives are open at once, entered by ",
                                     entered.Describe());
  }
  diagnosis.absent = rounds.front()->group().Minus(entered);
  v1::Problem details = Explain(diagnosis.absent);
  diagnosis.notes.assign(details.notes().begin(), details.notes().end());
  if (std::string note = timeouts_.Describe(diagnosis.absent, "", context_.now); !note.empty()) {
    diagnosis.notes.push_back(std::move(note));
  }
  AddWaitingElsewhere(entered, details);
  diagnosis.states = ParseStates(details);
  return diagnosis;
}

std::vector<v1::Problem> ManyRounds::DescribeWaits() {
  Rebuild();
  std::vector<v1::Problem> descriptions;
  std::set<const Diagnosis*> described;
  for (const Round* round : list_()) {
    if (!round->open()) continue;
    const Diagnosis* diagnosis = Find(*round);
    if (diagnosis == nullptr || described.insert(diagnosis).second) {
      descriptions.push_back(round->DescribeProgress());
    }
  }
  return descriptions;
}

}  // namespace muster::core
