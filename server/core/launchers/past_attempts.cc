#include "server/core/launchers/past_attempts.h"

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "server/core/common/state.pb.h"

namespace muster::core {

void PastAttempts::Add(uint64_t index, v1::AttemptRecord record) {
  if (entries_.size() == kHistoryAttemptsMax) {
    reservation_.Set(reservation_.bytes() - entries_.front().record.ByteSizeLong());
    entries_.pop_front();
  }
  last_index_ = index;
  reservation_.Set(reservation_.bytes() + record.ByteSizeLong());
  Entry& entry = entries_.emplace_back(Entry{std::move(record)});
  entry.saved = PersistentRecord(
      context_.changes, {RecordKind::kPastAttempt, job_, absl::StrCat(index)}, [index, &entry] {
        state::PastAttempt saved;
        saved.set_index(index);
        *saved.mutable_record() = entry.record;
        return saved.SerializeAsString();
      });
}

void PastAttempts::Add(v1::AttemptRecord record) {
  if (record.result() == v1::AttemptRecord::RUNNING) {
    record.set_result(v1::AttemptRecord::UNKNOWN);
    record.set_cause("it was replaced before this store had heard how it ended");
  }
  Add(last_index_ + 1, std::move(record));
}

void PastAttempts::Load(const state::PastAttempt& saved) { Add(saved.index(), saved.record()); }

void PastAttempts::Clear() {
  entries_.clear();
  reservation_.Set(0);
}

}  // namespace muster::core
