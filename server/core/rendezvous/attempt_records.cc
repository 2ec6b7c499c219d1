// Saves and loads the records of an attempt and of its members. state.proto defines them.
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "proto/messages.h"
#include "server/core/common/state.pb.h"
#include "server/core/rendezvous/attempt.h"

namespace muster::core {

void Attempt::MakeRecords() {
  if (!context_.changes.enabled()) return;
  record_ = PersistentRecord(context_.changes,
                             {RecordKind::kAttempt, spec_.job, absl::StrCat(spec_.serial)},
                             [this] { return Save(); });
  for (const auto& [rank, member] : members_) MakeRecord(member);
}

void Attempt::MakeRecord(const Member& member) {
  if (!context_.changes.enabled()) return;
  const uint32_t rank = member.placement.rank;
  member_records_[rank] = PersistentRecord(
      context_.changes, {RecordKind::kMember, spec_.job, absl::StrCat(spec_.serial, "/", rank)},
      [this, &member] { return Save(member); });
}

void Attempt::MarkChanged(const Member& member) const {
  if (!member_records_.empty()) member_records_.at(member.placement.rank).MarkChanged();
}

std::string Attempt::Save() const {
  state::Attempt saved;
  saved.set_serial(spec_.serial);
  saved.set_number(spec_.number);
  saved.set_run_id(spec_.run_id);
  saved.set_restart_count(spec_.restart_count);
  *saved.mutable_world() = spec_.world;
  saved.mutable_agreed()->insert(spec_.agreed.begin(), spec_.agreed.end());
  saved.set_torch_prefix(spec_.torch_prefix);
  *saved.mutable_started() = ToProto(started_);
  *saved.mutable_command() = spec_.command;
  saved.mutable_works()->Assign(spec_.works.begin(), spec_.works.end());
  saved.set_launcher_attempt(spec_.launcher_attempt);
  saved.set_version(version_);
  saved.set_first_loss(first_loss_);
  *saved.mutable_notice() = notice_;
  if (ending_) *saved.mutable_ending() = *ending_;
  saved.set_holds_places(!held_places_.empty());
  return saved.SerializeAsString();
}

std::string Attempt::Save(const Member& member) const {
  const Placement& placement = member.placement;
  state::Member saved;
  saved.set_attempt_serial(spec_.serial);
  saved.set_session_serial(member.session->serial());
  *saved.mutable_process() = member.session->process();
  saved.set_rank(placement.rank);
  saved.set_rank_count(placement.rank_count);
  saved.set_local_rank(placement.local_rank);
  saved.set_local_world_size(placement.local_world_size);
  saved.set_node_rank(placement.node_rank);
  *saved.mutable_hold_place() = ToProto(member.hold_place);
  saved.set_supervises(member.supervises);
  saved.set_presence(member.presence);
  if (member.gone_since) *saved.mutable_gone_since() = ToProto(*member.gone_since);
  saved.set_absent(absent_.Contains(placement.rank));
  saved.set_gone_ranks(member.ranks().Intersection(gone()).ToString());
  for (auto it = reported_exits_.lower_bound(placement.rank);
       it != reported_exits_.end() && it->first < placement.rank + placement.rank_count; ++it) {
    (*saved.mutable_reported_exits())[it->first] = ToProto(it->second);
  }
  return saved.SerializeAsString();
}

absl::Status Attempt::Load(const state::Attempt& saved, const std::vector<state::Member>& members) {
  started_ = FromProto(saved.started());
  // Those who were queued have to come again, which is a change.
  version_ = saved.version() + 1;
  first_loss_ = saved.first_loss();
  notice_ = saved.notice();
  for (const state::Member& member : members) {
    const RankSet ranks = RankSet::Span(member.rank(), member.rank_count());
    if (member.presence() == v1::LOST) lost_.Add(ranks);
    if (member.absent()) absent_.Add(ranks);
    MUSTER_ASSIGN_OR_RETURN(const RankSet gone_ranks, RankSet::Parse(member.gone_ranks()));
    collectives_.MarkGone(gone_ranks);
    for (const auto& [rank, time] : member.reported_exits()) {
      reported_exits_.emplace(rank, FromProto(time));
    }
  }
  if (saved.has_ending()) ending_ = saved.ending();
  if (saved.holds_places()) HoldPlaces();
  return absl::OkStatus();
}

}  // namespace muster::core
