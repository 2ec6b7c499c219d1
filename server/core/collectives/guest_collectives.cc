#include "server/core/collectives/guest_collectives.h"

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/time.h"
#include "proto/command.h"
#include "proto/messages.h"
#include "proto/operations.h"
#include "server/core/common/world_spec.h"
#include "server/core/sessions/conflicts.h"

namespace muster::core {

GuestCollectives::GuestCollectives(Context& context, Quota& quota, std::string job)
    : context_(context), quota_(quota), job_(std::move(job)) {}

std::optional<Conflict> GuestCollectives::Enter(const Call& call, v1::Request& request) {
  const auto refuse = [&call](const absl::Status& error) {
    call.Fail(error);
    return std::nullopt;
  };
  const v1::CollectiveRequest& collective = *MutableCollectiveOf(request);
  const uint32_t rank = collective.rank();
  v1::World stated;
  stated.set_min(collective.world_size());
  stated.set_source(collective.world_size_source());
  const absl::StatusOr<v1::World> world = CompleteWorld(stated, context_.options);
  if (!world.ok()) return refuse(world.status());
  if (auto in_range = CheckInRange(job_, call.session()->process(), rank, 1, *world);
      !in_range.ok()) {
    return refuse(in_range);
  }
  v1::Request spare = request;
  absl::StatusOr<Arrival> arrival = Arrival::From(call, spare, RankSet::Of(rank), world->max());
  if (!arrival.ok()) return refuse(arrival.status());
  if (auto room = context_.options.CheckRoomFor(arrival->group.size()); !room.ok()) {
    return refuse(room);
  }

  const auto found = table_.find(arrival->series);
  if (found != table_.end()) {
    Round& round = *found->second.round;
    if (std::optional<Conflict> conflict =
            FindConflict(found->second, *call.session(), collective, *world)) {
      conflict->on_refused = [&round](const v1::Problem& refusal) {
        round.AddNoteAndNotify(DescribeRefusal(refusal));
      };
      return conflict;
    }
    if (const absl::Status shape = round.CheckShape(*arrival); !shape.ok()) {
      round.AddNoteAndNotify(DescribeRefusal(ToProblem(shape)));
      return refuse(shape);
    }
  }
  const Arrival::Series series = arrival->series;
  Open& open = found != table_.end() ? found->second : Start(*arrival, *world);
  if (open.command.digest().empty()) open.command = collective.command();
  Round& round = *open.round;
  open.callers.Add(RankSet::Of(rank));
  rounds_by_rank_[{rank, open.serial}] = &round;
  round.Enter(*std::move(arrival));
  if (!round.open()) Erase(table_.find(series));
  return std::nullopt;
}

std::optional<Conflict> GuestCollectives::FindConflict(const Open& open, const Session& caller,
                                                       const v1::CollectiveRequest& collective,
                                                       const v1::World& world) const {
  const uint32_t rank = collective.rank();
  if (!SameSize(open.world, world)) {
    return WorldSizeConflict(job_, open.round->Waiter(), open.world, caller, world);
  }
  if (!CommandsMatch(open.command, collective.command())) {
    return CommandConflict(job_, open.round->Waiter(), caller);
  }
  if (const SessionPtr holder = open.round->Waiter(rank)) {
    return PositionConflict(job_, holder, caller, RankSet::Of(rank), "rank");
  }
  return std::nullopt;
}

GuestCollectives::Open& GuestCollectives::Start(const Arrival& first, const v1::World& world) {
  const auto entry = table_.try_emplace(first.series, Open{world, nullptr}).first;
  entry->second.serial = ++last_serial_;
  Round::Hooks hooks;
  hooks.explain = [this](const RankSet& missing, RankSummary& rank_summary) {
    Explain(missing, rank_summary);
  };
  hooks.timed_out = [this, entry] {
    last_timeout_ = {
        entry->first,
        absl::StrCat("an earlier round of this name timed out at ", FormatClock(context_.now),
                     ", with ", entry->second.round->arrived().Describe(), " in it"),
        context_.After(kClientMemory, [this] { last_timeout_.reset(); })};
    Erase(entry);
  };
  hooks.withdrawn = [this, entry] {
    if (entry->second.round->arrived().empty()) Erase(entry);
  };
  entry->second.round = std::make_unique<Round>(context_, quota_, many_rounds_, job_,
                                                Round::Shape::Of(first), hooks, /*of_guests=*/true);
  if (last_timeout_ && last_timeout_->series == first.series) {
    entry->second.round->AddNote(last_timeout_->note);
    last_timeout_.reset();
  }
  return entry->second;
}

void GuestCollectives::Erase(Table::iterator entry) {
  for (const auto& [begin, end] : entry->second.callers.ranges()) {
    for (uint32_t rank = begin; rank < end; ++rank) {
      rounds_by_rank_.erase({rank, entry->second.serial});
    }
  }
  table_.erase(entry);
}

void GuestCollectives::Explain(const RankSet& missing, RankSummary& rank_summary) const {
  RankSet unseen = missing;
  for (const auto& [begin, end] : missing.ranges()) {
    auto it = rounds_by_rank_.lower_bound({begin, 0});
    while (it != rounds_by_rank_.end() && it->first.first < end) {
      const uint32_t rank = it->first.first;
      if (it->second->AddWaiter(rank, rank_summary)) {
        unseen.Remove(RankSet::Of(rank));
        it = rounds_by_rank_.lower_bound({rank + 1, 0});
      } else {
        ++it;
      }
    }
  }
  rank_summary.Add({unseen});
}

void GuestCollectives::FailAll(const v1::Problem& problem) {
  for (const auto& [series, open] : table_) open.round->Fail(problem);
  table_.clear();
  rounds_by_rank_.clear();
  many_rounds_.timeouts().Clear();
  last_timeout_.reset();
}

Round* GuestCollectives::FindOpen(const std::string& name) {
  const auto found = table_.lower_bound({name, ""});
  return found != table_.end() && found->first.first == name ? found->second.round.get() : nullptr;
}

std::vector<const Round*> GuestCollectives::ListRounds() const {
  std::vector<const Round*> all;
  all.reserve(table_.size());
  for (const auto& [series, open] : table_) all.push_back(open.round.get());
  return all;
}

void GuestCollectives::CheckInvariants(Invariants& invariants) const {
  size_t callers = 0;
  for (const auto& [series, open] : table_) {
    callers += open.callers.size();
    open.round->CheckInvariants(invariants);
    invariants.Require(open.round->open() && !open.round->arrived().empty(),
                       "a round of guests is kept although nobody waits in it");
  }
  invariants.Require(callers == rounds_by_rank_.size(),
                     "the index of guests differs from the rounds");
}

}  // namespace muster::core
