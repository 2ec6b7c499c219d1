#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/messages.h"
#include "server/core/common/state.pb.h"
#include "server/core/persist/load_records.h"

namespace muster::core {
namespace {

// Smaller replies are repeated in each session that remembers them.
constexpr size_t kOwnRecordBytes = 512;

}  // namespace

PersistentRecord StoreIdRecord(Context& context) {
  return {context.changes, {RecordKind::kStore, "", ""}, [&context] {
            state::Store saved;
            saved.set_id(context.options.store_id);
            return saved.SerializeAsString();
          }};
}

CachedReply::CachedReply(Context& context, SharedReply cached, uint64_t saved_serial)
    : reply(std::move(cached)), reservation(context.quota, reply->ByteSizeLong()) {
  if (!context.changes.enabled() || (reservation.bytes() < kOwnRecordBytes && saved_serial == 0))
    return;
  serial = saved_serial != 0 ? saved_serial : ++context.last_serial;
  record =
      PersistentRecord(context.changes, {RecordKind::kReply, "", absl::StrCat(serial)}, [this] {
        state::Reply saved;
        saved.set_serial(serial);
        *saved.mutable_reply() = *reply;
        return saved.SerializeAsString();
      });
}

std::string Session::Save() const {
  state::Session saved;
  saved.set_serial(serial_);
  saved.set_client_id(id_);
  *saved.mutable_process() = process_;
  saved.set_generation(generation_);
  for (const auto& [id, cached] : cached_replies_) {
    state::Session::Remembered& remembered = *saved.add_remembered();
    remembered.set_request_id(id);
    if (cached->serial != 0) {
      remembered.set_serial(cached->serial);
    } else {
      *remembered.mutable_reply() = *cached->reply;
    }
  }
  return saved.SerializeAsString();
}

void Job::NoteKey(absl::string_view key, KeySpace::Change change) {
  if (!context_.changes.enabled()) return;
  const bool of_value = change == KeySpace::Change::kValue;
  const RecordId id = {of_value ? RecordKind::kKey : RecordKind::kKeyWriter, name_,
                       std::string(key)};
  if (of_value ? keys_.Find(key) == nullptr : keys_.WriterOf(key).empty()) {
    return context_.changes.Note(id, nullptr);
  }
  context_.changes.Note(id, [this, of_value, name = id.name] {
    return of_value ? *keys_.Find(name) : std::string(keys_.WriterOf(name));
  });
}

void Job::SetAssignment(const Session& session, std::optional<Assignment> assignment) {
  const uint64_t session_serial = session.serial();
  NoteMemberProcess(session, assignment.has_value());
  if (context_.changes.enabled()) {
    ChangeTracker::Save save;
    if (assignment) {
      state::Assignment saved;
      saved.set_session_serial(session_serial);
      saved.set_attempt_serial(assignment->attempt->spec().serial);
      saved.set_ranks(assignment->ranks.ToString());
      saved.set_attached(assignment->attached);
      save = [bytes = saved.SerializeAsString()] { return bytes; };
    }
    context_.changes.Note({RecordKind::kAssignment, name_, absl::StrCat(session_serial)},
                          std::move(save));
  }
  if (assignment) {
    assignments_[session_serial] = *std::move(assignment);
  } else {
    assignments_.erase(session_serial);
  }
}

void Attempt::MakeRecords() {
  if (!context_.changes.enabled()) return;
  record_ = PersistentRecord(context_.changes,
                             {RecordKind::kAttempt, spec_.job, absl::StrCat(spec_.serial)},
                             [this] { return Save(); });
  for (const auto& entry : members_) {
    member_records_[entry.first] = PersistentRecord(
        context_.changes,
        {RecordKind::kMember, spec_.job, absl::StrCat(spec_.serial, "/", entry.first)},
        [this, &entry] { return Save(entry.second); });
  }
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

}  // namespace muster::core
