#include "server/core/collectives/member_collectives.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "proto/describe.h"
#include "proto/messages.h"
#include "proto/problem.h"
#include "server/core/sessions/conflicts.h"

namespace muster::core {
namespace {

// When ranks go that no round waits for, the table is walked only to drop failed rounds. That is
// put off so that it costs each departure about this many series.
constexpr size_t kSeriesPerDeparture = 64;

}  // namespace

MemberCollectives::MemberCollectives(Context& context, Quota& quota, std::string job,
                                     uint64_t attempt_serial,
                                     std::function<void(const RankSet&, RankSummary&)> explain)
    : context_(context),
      quota_(quota),
      job_(std::move(job)),
      attempt_serial_(attempt_serial),
      explain_(std::move(explain)) {}

void MemberCollectives::Enter(Arrival arrival) {
  if (table_.size() >= kOpenSeriesMax && !table_.contains(arrival.series)) {
    return arrival.call.Fail(
        MakeProblem(v1::Problem::LIMIT,
                    absl::StrCat("job ", Quoted(job_), " has reached the limit of ", kOpenSeriesMax,
                                 " collectives that some rank has yet to enter"),
                    {}, StatusHint(job_)));
  }
  const auto series = table_.try_emplace(arrival.series).first;
  std::list<Round>& rounds = series->second.list;
  auto round = std::find_if(rounds.begin(), rounds.end(), [&arrival](const Round& candidate) {
    return !candidate.arrived().Intersects(arrival.ranks);
  });
  const bool is_new = round == rounds.end();
  if (is_new) {
    if (rounds.size() == kOpenRoundsMax) {
      const Round& oldest = rounds.front();
      return arrival.call.Fail(MakeProblem(
          v1::Problem::LIMIT,
          absl::StrCat(oldest.title(), " has reached the limit of ", kOpenRoundsMax,
                       " rounds that some rank has yet to enter"),
          {"behind: " + oldest.group().Minus(oldest.arrived()).Describe()}, StatusHint(job_)));
    }
    AddRound(series, Round::Shape::Of(arrival));
    round = std::prev(rounds.end());
    if (gone_.Intersects(arrival.group)) round->FailBecauseOf(gone_);
  } else if (const absl::Status shape = round->CheckShape(arrival); !shape.ok()) {
    round->AddNoteAndNotify(DescribeRefusal(ToProblem(shape)));
    return arrival.call.Fail(shape);
  }
  round->Enter(std::move(arrival));
  // A call that only waits changes nothing that is saved.
  if (is_new || !round->open()) Prune(series);
}

Round& MemberCollectives::AddRound(Table::iterator series, Round::Shape shape) {
  const Round::Hooks hooks = {explain_, [this, series] { Prune(series); },
                              [this, series] { UpdateRecord(series); }};
  if (!gone_.Intersects(shape.group)) awaited_.Add(shape.group);
  return series->second.list.emplace_back(context_, quota_, many_rounds_, job_, std::move(shape),
                                          hooks,
                                          /*of_guests=*/false);
}

MemberCollectives::Table::iterator MemberCollectives::Prune(Table::iterator series) {
  series->second.list.remove_if([this](const Round& round) {
    if (round.open()) return false;
    const uint32_t missing = round.group().size() - round.arrived().size();
    return missing <= gone_.size() && round.group().Minus(round.arrived()).Minus(gone_).empty();
  });
  UpdateRecord(series);
  return series->second.list.empty() ? table_.erase(series) : std::next(series);
}

void MemberCollectives::MarkGone(const RankSet& ranks) {
  gone_.Add(ranks);
  if (!awaited_.Intersects(ranks) && ++skipped_walks_ * kSeriesPerDeparture < table_.size()) {
    return many_rounds_.NoteChange();
  }
  skipped_walks_ = 0;
  awaited_ = {};
  for (auto series = table_.begin(); series != table_.end(); series = Prune(series)) {
    for (Round& round : series->second.list) {
      if (round.group().Intersects(ranks)) round.FailBecauseOf(gone_);
      if (round.open()) awaited_.Add(round.group());
    }
  }
  many_rounds_.NoteChange();
}

void MemberCollectives::FailAll(const v1::Problem& problem) {
  for (auto& [series, rounds] : table_) {
    for (Round& round : rounds.list) round.Fail(problem);
  }
  table_.clear();
  awaited_ = {};
}

Round* MemberCollectives::FindOpen(const std::string& name) {
  const auto found = table_.lower_bound({name, ""});
  if (found == table_.end() || found->first.first != name) return nullptr;
  Round& latest = found->second.list.back();
  return latest.open() ? &latest : nullptr;
}

std::vector<const Round*> MemberCollectives::ListRounds() const {
  std::vector<const Round*> all;
  for (const auto& [series, rounds] : table_) {
    for (const Round& round : rounds.list) all.push_back(&round);
  }
  return all;
}

void MemberCollectives::CheckInvariants(Invariants& invariants) const {
  for (const auto& [series, rounds] : table_) {
    invariants.Require(!rounds.list.empty(), "a collective is kept although it has no round");
    for (const Round& round : rounds.list) {
      round.CheckInvariants(invariants);
      invariants.Require(!round.open() || round.group().Minus(awaited_).empty(),
                         "an open round's ranks are not listed as awaited");
      invariants.Require(!round.open() || !round.group().Intersects(gone_),
                         "a round still waits although one of its ranks is gone");
    }
  }
}

}  // namespace muster::core
