#include "server/etcd/log_storage.h"

#include "absl/strings/str_cat.h"
#include "base/byte_size.h"
#include "base/message_text.h"
#include "base/random.h"
#include "base/time.h"

namespace muster::etcd {
namespace {

constexpr absl::Duration kWriteTimeout = absl::Seconds(60);
constexpr uint64_t kCleaningBytesMin = uint64_t{128} << 10;
// About what etcd's history keeps of a transaction besides its piece: the keys, the head, and the
// later deletion.
constexpr uint64_t kHistoryOverheadBytes = 512;
constexpr uint64_t kBytesBetweenCompactions = uint64_t{8} << 20;
// Twice this is an eighth of etcd's default quota.
constexpr uint64_t kBytesBetweenHistoryChecks = uint64_t{128} << 20;

absl::Status HeadChanged() {
  return absl::AbortedError(
      "the state in etcd is no longer what this store wrote, as after a backup is restored");
}

}  // namespace

LogStorage::LogStorage(std::shared_ptr<Client> client, Candidate self, Head head, LogState state,
                       std::function<void(const absl::Status&)> warn)
    : client_(std::move(client)),
      self_(std::move(self)),
      warn_(std::move(warn)),
      last_(head.last()),
      head_(std::move(head)),
      state_(std::move(state)) {}

Deadline LogStorage::DeadlineIn(absl::Duration time) const {
  return {Now() + time, [this] { return cancelled_.load(); }};
}

Deadline LogStorage::WriteDeadline() const { return DeadlineIn(kWriteTimeout); }

absl::StatusOr<std::vector<core::Record>> LogStorage::ReadAll() {
  if (!state_.keeps_values()) {
    LogReader reader;
    MUSTER_ASSIGN_OR_RETURN(const Control control,
                            reader.CatchUp(*client_, [this] { return WriteDeadline(); }));
    MUSTER_RETURN_IF_ERROR(CheckControl(control, last_));
    if (control.head.nonce() != head_.nonce()) return HeadChanged();
    state_ = reader.TakeState();
  }
  return state_.TakeRecords();
}

absl::Status LogStorage::Commit(const std::vector<core::Record>& records) {
  // A slice of cleaning must not grow with what was written while none was needed.
  if (!state_.needs_cleaning()) bytes_since_cleaning_ = 0;
  return Append(records, head_.first());
}

absl::Status LogStorage::Append(const std::vector<core::Record>& records, uint64_t first) {
  if (may_have_uncommitted_) MUSTER_RETURN_IF_ERROR(DropUncommitted());
  may_have_uncommitted_ = true;
  const Url& url = client_->url();
  std::vector<Entry> entries = MakeEntries(records);
  Head head = head_;
  head.set_first(first);
  // The last piece stays in this, to be written together with the head.
  api::TxnRequest txn;
  for (Entry& entry : entries) {
    entry.set_previous_id(head.last_id());
    entry.set_id(RandomId());
    head.set_last(head.last() + 1);
    head.set_last_id(entry.id());
    for (uint32_t piece = 0; std::string & value : EncodePieces(entry)) {
      if (!txn.operations().empty()) MUSTER_RETURN_IF_ERROR(Write(std::exchange(txn, {}), nullptr));
      bytes_since_cleaning_ += value.size();
      bytes_of_history_ += value.size() + kHistoryOverheadBytes;
      AddPut(txn, PieceKey(url, head.last(), piece++), std::move(value));
    }
  }
  if (first > head_.first()) AddDelete(txn, PieceKey(url, head_.first()), PieceKey(url, first));
  MUSTER_RETURN_IF_ERROR(Write(std::move(txn), &head));
  may_have_uncommitted_ = false;
  for (Entry& entry : entries) state_.Apply(std::move(entry));
  state_.DropBefore(first);
  return absl::OkStatus();
}

absl::Status LogStorage::DropUncommitted() {
  api::TxnRequest txn;
  AddDelete(txn, PieceKey(client_->url(), head_.last() + 1), LogEnd(client_->url()));
  Head head = head_;
  const absl::Status status = Write(txn, &head);
  may_have_uncommitted_ = !status.ok();
  // A full etcd may still take a deletion alone, and these pieces may be what fills it.
  if (absl::IsResourceExhausted(status)) Write(txn, nullptr).IgnoreError();
  return status;
}

absl::Status LogStorage::Write(api::TxnRequest txn, Head* head) {
  const Url& url = client_->url();
  RequireValue(txn, ActiveKey(url), self_.SerializeAsString());
  RequireValue(txn, HeadKey(url), head_.SerializeAsString());
  if (head != nullptr) {
    head->set_nonce(RandomId());
    AddPut(txn, HeadKey(url), head->SerializeAsString());
  }
  const absl::StatusOr<api::TxnResponse> response = client_->Txn(txn, WriteDeadline());
  if (!response.ok() && !absl::IsResourceExhausted(response.status())) return response.status();
  if (response.ok() && response->succeeded()) {
    revision_ = response->header().revision();
  } else {
    // An earlier try of this transaction may have been applied, and so may one that etcd has
    // refused for lack of space.
    MUSTER_ASSIGN_OR_RETURN(const Control control, ReadControl(*client_, WriteDeadline()));
    MUSTER_RETURN_IF_ERROR(CheckControl(control, last_));
    if (head == nullptr || control.head.nonce() != head->nonce()) {
      return response.ok() ? HeadChanged() : response.status();
    }
  }
  if (head == nullptr) return absl::OkStatus();
  head_ = *head;
  last_ = head_.last();
  return absl::OkStatus();
}

absl::Status LogStorage::CheckFence() {
  const uint64_t last = last_;
  MUSTER_ASSIGN_OR_RETURN(const Control control,
                          ReadControl(*client_, DeadlineIn(client_->url().lease)));
  return CheckControl(control, last);
}

absl::Status LogStorage::CheckControl(const Control& control, uint64_t last) const {
  if (!control.active) return absl::AbortedError("its lease in etcd has ended");
  if (control.active->lease() != self_.lease()) {
    return absl::AbortedError(Printable(control.active->name()) + " has taken over");
  }
  return control.head.last() < last ? HeadChanged() : absl::OkStatus();
}

absl::Status LogStorage::CleanSlice(bool /*is_full*/) {
  if (history_is_due()) MUSTER_RETURN_IF_ERROR(LimitHistory());
  if (!state_.needs_cleaning()) return absl::OkStatus();
  // Cleaning twice what the commits have written keeps ahead of them.
  const uint64_t end = state_.EndOfOldest(std::max(kCleaningBytesMin, 2 * bytes_since_cleaning_));
  std::vector<core::Record> live;
  if (state_.HasLiveRecordsBefore(end)) {
    MUSTER_RETURN_IF_ERROR(ReadEntries(
        *client_, state_.first(), end, /*revision=*/0, [this] { return WriteDeadline(); },
        [&](uint64_t number, Entry entry) {
          state_.CollectLive(number, std::move(entry), live);
          return true;
        }));
  }
  MUSTER_RETURN_IF_ERROR(Append(live, end));
  bytes_since_cleaning_ = 0;
  return absl::OkStatus();
}

bool LogStorage::history_is_due() const {
  return bytes_of_history_ >=
         (client_->url().compact ? kBytesBetweenCompactions : kBytesBetweenHistoryChecks);
}

absl::Status LogStorage::LimitHistory() {
  const uint64_t written = std::exchange(bytes_of_history_, 0);
  const int64_t earlier = std::exchange(history_revision_, revision_);
  absl::Status status;
  if (client_->url().compact) {
    api::CompactRequest request;
    request.set_revision(revision_);
    api::Done done;
    status = client_->Call("KV/Compact", request, done, WriteDeadline());
    if (absl::IsPermissionDenied(status)) {
      warn_(Error(status).During("the store cannot compact").Hint("that needs etcd's role `root`"));
      return absl::OkStatus();
    }
  } else if (earlier != 0) {
    api::RangeRequest request;
    request.set_key(HeadKey(client_->url()));
    request.set_revision(earlier);
    status = client_->Range(request, WriteDeadline()).status();
    if (status.ok()) {
      warn_(Failure(absl::StrCat("etcd has not been compacted while the store wrote ",
                                 FormatBytes(written), ", and will fill up unless it is"))
                .Hint("start etcd with --auto-compaction-retention, or add `?compact=true` to "
                      "--state if nothing else uses it"));
    }
  }
  // That code means that the revision has been compacted already.
  return absl::IsOutOfRange(status) ? absl::OkStatus() : status;
}

absl::Status LogStorage::Damaged(absl::string_view cause) const {
  return etcd::Damaged(client_->url(), cause);
}

}  // namespace muster::etcd
