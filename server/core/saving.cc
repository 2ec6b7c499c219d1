#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/messages.h"
#include "server/core/records.h"
#include "server/state.pb.h"

namespace muster::core {
namespace {

// Smaller replies are repeated in each session that remembers them.
constexpr size_t kOwnRecordBytes = 512;

}  // namespace

Row IdentityRow(Context& context) {
  return {context.changes, {Kind::kStore, "", ""}, [&context] {
            state::Store saved;
            saved.set_id(context.options.store_id);
            return saved.SerializeAsString();
          }};
}

KeptReply::KeptReply(Context& context, SharedReply kept, uint64_t saved_serial)
    : reply(std::move(kept)), charge(context.account, reply->ByteSizeLong()) {
  if (!context.changes.enabled() || (charge.bytes() < kOwnRecordBytes && saved_serial == 0)) return;
  serial = saved_serial != 0 ? saved_serial : ++context.last_serial;
  row = Row(context.changes, {Kind::kReply, "", absl::StrCat(serial)}, [this] {
    state::Reply saved;
    saved.set_serial(serial);
    *saved.mutable_reply() = *reply;
    return saved.SerializeAsString();
  });
}

std::string Client::Save() const {
  state::Session saved;
  saved.set_serial(serial_);
  saved.set_client_id(id_);
  *saved.mutable_process() = process_;
  saved.set_generation(generation_);
  for (const auto& [id, kept] : remembered_) {
    state::Session::Remembered& remembered = *saved.add_remembered();
    remembered.set_request_id(id);
    if (kept->serial != 0) {
      remembered.set_serial(kept->serial);
    } else {
      *remembered.mutable_reply() = *kept->reply;
    }
  }
  return saved.SerializeAsString();
}

void Job::NoteKey(absl::string_view key, KeySpace::Change change) {
  if (!context_.changes.enabled()) return;
  const bool of_value = change == KeySpace::Change::kValue;
  const RecordId id = {of_value ? Kind::kKey : Kind::kKeyWriter, name_, std::string(key)};
  if (of_value ? keys_.Find(key) == nullptr : keys_.WriterOf(key).empty()) {
    return context_.changes.Note(id, nullptr);
  }
  context_.changes.Note(id, [this, of_value, name = id.name] {
    return of_value ? *keys_.Find(name) : std::string(keys_.WriterOf(name));
  });
}

void Job::SetSeat(const Client& client, std::optional<Seat> seat) {
  const uint64_t client_serial = client.serial();
  NoteMemberProcess(client, seat.has_value());
  if (context_.changes.enabled()) {
    Changes::Save save;
    if (seat) {
      state::Seat saved;
      saved.set_session_serial(client_serial);
      saved.set_attempt_serial(seat->attempt->charter().serial);
      saved.set_ranks(seat->ranks.ToString());
      saved.set_attached(seat->attached);
      save = [bytes = saved.SerializeAsString()] { return bytes; };
    }
    context_.changes.Note({Kind::kSeat, name_, absl::StrCat(client_serial)}, std::move(save));
  }
  if (seat) {
    seats_[client_serial] = *std::move(seat);
  } else {
    seats_.erase(client_serial);
  }
}

void Attempt::MakeRows() {
  if (!context_.changes.enabled()) return;
  row_ = Row(context_.changes, {Kind::kAttempt, charter_.job, absl::StrCat(charter_.serial)},
             [this] { return Save(); });
  for (const auto& entry : members_) {
    member_rows_[entry.first] =
        Row(context_.changes,
            {Kind::kMember, charter_.job, absl::StrCat(charter_.serial, "/", entry.first)},
            [this, &entry] { return Save(entry.second); });
  }
}

void Attempt::Touch(const Member& member) const {
  if (!member_rows_.empty()) member_rows_.at(member.place.rank).Touch();
}

std::string Attempt::Save() const {
  state::Attempt saved;
  saved.set_serial(charter_.serial);
  saved.set_number(charter_.number);
  saved.set_run_id(charter_.run_id);
  saved.set_restart_count(charter_.restart_count);
  *saved.mutable_world() = charter_.world;
  saved.mutable_agreed()->insert(charter_.agreed.begin(), charter_.agreed.end());
  saved.set_torch_prefix(charter_.torch_prefix);
  *saved.mutable_started() = ToProto(started_);
  *saved.mutable_command() = charter_.command;
  saved.mutable_works()->Assign(charter_.works.begin(), charter_.works.end());
  saved.set_launcher_attempt(charter_.launcher_attempt);
  saved.set_version(version_);
  saved.set_first_loss(first_loss_);
  *saved.mutable_notice() = notice_;
  if (ending_) *saved.mutable_ending() = *ending_;
  saved.set_holds_places(!held_places_.empty());
  return saved.SerializeAsString();
}

std::string Attempt::Save(const Member& member) const {
  const Place& place = member.place;
  state::Member saved;
  saved.set_attempt_serial(charter_.serial);
  saved.set_session_serial(member.client->serial());
  *saved.mutable_process() = member.client->process();
  saved.set_rank(place.rank);
  saved.set_rank_count(place.rank_count);
  saved.set_local_rank(place.local_rank);
  saved.set_local_world_size(place.local_world_size);
  saved.set_node_rank(place.node_rank);
  *saved.mutable_hold_place() = ToProto(member.hold_place);
  saved.set_supervises(member.supervises);
  saved.set_presence(member.presence);
  if (member.gone_since) *saved.mutable_gone_since() = ToProto(*member.gone_since);
  saved.set_absent(absent_.Contains(place.rank));
  saved.set_gone_ranks(member.ranks().Intersection(gone()).ToString());
  for (auto it = reported_exits_.lower_bound(place.rank);
       it != reported_exits_.end() && it->first < place.rank + place.rank_count; ++it) {
    (*saved.mutable_reported_exits())[it->first] = ToProto(it->second);
  }
  return saved.SerializeAsString();
}

void MemberRounds::UpdateRow(Table::iterator series) {
  if (!context_.changes.enabled()) return;
  Rounds& rounds = series->second;
  if (std::none_of(rounds.list.begin(), rounds.list.end(), std::mem_fn(&Round::worth_saving))) {
    rounds.row = {};
    return;
  }
  if (rounds.row) return rounds.row.Touch();
  const auto& [name, subset] = series->first;
  rounds.row = Row(context_.changes,
                   {Kind::kSeries, job_, absl::StrCat(attempt_serial_, "/", subset, "/", name)},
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
  RankSet settled = arrived_;
  for (const auto& [rank, waiter] : waiters_) settled.Remove(waiter.ranks);
  saved.set_arrived(settled.ToString());
  for (const auto& [rank, value] : values_) {
    if (settled.Contains(rank)) (*saved.mutable_values())[rank] = value;
  }
  if (!open()) *saved.mutable_outcome() = *outcome_;
}

}  // namespace muster::core
