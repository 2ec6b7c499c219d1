// Saves and loads the records of members' rounds. state.proto defines them. Guests' rounds are not
// saved, because guests resend their calls to a store that has restarted.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "server/core/collectives/member_collectives.h"
#include "server/core/common/state.pb.h"

namespace muster::core {

void MemberCollectives::UpdateRecord(Table::iterator series) {
  if (!context_.changes.enabled()) return;
  Rounds& rounds = series->second;
  if (std::none_of(rounds.list.begin(), rounds.list.end(), std::mem_fn(&Round::worth_saving))) {
    rounds.record = {};
    return;
  }
  if (rounds.record) return rounds.record.MarkChanged();
  const auto& [name, subset] = series->first;
  rounds.record = PersistentRecord(
      context_.changes,
      {RecordKind::kSeries, job_, absl::StrCat(attempt_serial_, "/", subset, "/", name)},
      [this, series] {
        state::Series saved;
        saved.set_attempt_serial(attempt_serial_);
        saved.set_name(series->first.first);
        saved.set_subset(series->first.second);
        for (const Round& round : series->second.list) round.Save(*saved.add_rounds());
        return saved.SerializeAsString();
      });
}

void Round::Save(state::Series::Round& saved) const {
  saved.set_kind(static_cast<uint32_t>(shape_.kind));
  saved.set_group(group().ToString());
  saved.set_root(shape_.root);
  saved.set_title(title());
  saved.set_opener(shape_.opener);
  RankSet detached = arrived_;
  for (const auto& [rank, waiter] : waiters_) detached.Remove(waiter.ranks);
  saved.set_arrived(detached.ToString());
  for (const auto& [rank, value] : values_) {
    if (detached.Contains(rank)) (*saved.mutable_values())[rank] = value;
  }
  if (!open()) *saved.mutable_outcome() = *outcome_;
}

absl::Status MemberCollectives::Load(state::Series& saved) {
  const auto series = table_.try_emplace({saved.name(), saved.subset()}).first;
  for (state::Series::Round& round : *saved.mutable_rounds()) {
    MUSTER_ASSIGN_OR_RETURN(RankSet group, RankSet::Parse(round.group()));
    Round::Shape shape = {static_cast<v1::Request::OpCase>(round.kind()), std::move(group),
                          round.root(), round.title(), round.opener()};
    MUSTER_RETURN_IF_ERROR(AddRound(series, std::move(shape)).Load(round));
  }
  UpdateRecord(series);
  return absl::OkStatus();
}

absl::Status Round::Load(state::Series::Round& saved) {
  MUSTER_ASSIGN_OR_RETURN(arrived_, RankSet::Parse(saved.arrived()));
  has_detached_arrivals_ = !arrived_.empty();
  for (auto& [rank, value] : *saved.mutable_values()) {
    value_bytes_.Set(value_bytes_.bytes() + value.size());
    values_[rank] = std::move(value);
  }
  if (saved.has_outcome())
    Finish(std::make_shared<const v1::Reply>(std::move(*saved.mutable_outcome())));
  return absl::OkStatus();
}

}  // namespace muster::core
