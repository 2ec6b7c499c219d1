// Saves and loads the records of a session and of its cached replies. state.proto defines them.
#include "absl/strings/str_cat.h"
#include "server/core/common/state.pb.h"
#include "server/core/sessions/session.h"

namespace muster::core {

namespace {

// A smaller reply is repeated in the record of each session that has it cached.
constexpr size_t kOwnRecordBytes = 512;

}  // namespace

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

void Session::Load(state::Session& saved, const CachedReplies& by_serial) {
  generation_ = saved.generation();
  for (state::Session::Remembered& remembered : *saved.mutable_remembered()) {
    if (remembered.has_reply()) {
      cached_replies_[remembered.request_id()] = std::make_shared<const CachedReply>(
          context_, std::make_shared<const v1::Reply>(std::move(*remembered.mutable_reply())));
    } else if (const auto cached = by_serial.find(remembered.serial()); cached != by_serial.end()) {
      cached_replies_[remembered.request_id()] = cached->second;
    }
  }
}

}  // namespace muster::core
