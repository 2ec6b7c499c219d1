#include "server/core/common/change_tracker.h"

namespace muster::core {

void ChangeTracker::Note(const RecordId& id, Save save) {
  if (enabled_) pending_[id] = std::move(save);
}

void ChangeTracker::NoteTombstone(const std::string& job) {
  for (const RecordKind kind : kKeyRecordKinds) {
    pending_.erase(pending_.lower_bound({kind, job, ""}),
                   pending_.lower_bound({kind, job + '\0', ""}));
  }
  Note({RecordKind::kTombstone, job, ""}, [] { return std::string(); });
}

std::vector<Record> ChangeTracker::Take() {
  std::vector<Record> records;
  records.reserve(pending_.size());
  for (const auto& [id, save] : pending_) {
    records.push_back({id, save ? std::optional(save()) : std::nullopt});
  }
  pending_.clear();
  return records;
}

PersistentRecord::PersistentRecord(ChangeTracker& changes, RecordId id, ChangeTracker::Save save) {
  if (!changes.enabled()) return;
  entry_ = std::make_unique<Entry>(changes, std::move(id), std::move(save));
  MarkChanged();
}

void PersistentRecord::MarkChanged() const {
  if (entry_ != nullptr) entry_->changes.Note(entry_->id, entry_->save);
}

}  // namespace muster::core
