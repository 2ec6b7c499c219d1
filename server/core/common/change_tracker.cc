#include "server/core/common/change_tracker.h"

#include <utility>

namespace muster::core {

void ChangeTracker::Note(const RecordId& id, Save save) {
  if (!enabled_) return;
  ++count_;
  pending_.records[id] = std::move(save);
  if (id.kind == RecordKind::kSession || id.kind == RecordKind::kReply) return;
  pending_.jobs[id.job] |= id.kind != RecordKind::kKey && id.kind != RecordKind::kKeyWriter;
}

void ChangeTracker::NoteTombstone(const std::string& job) {
  std::map<RecordId, Save>& records = pending_.records;
  for (const RecordKind kind : kKeyRecordKinds) {
    records.erase(records.lower_bound({kind, job, ""}),
                  records.lower_bound({kind, job + '\0', ""}));
  }
  Note({RecordKind::kTombstone, job, ""}, [] { return std::string(); });
}

std::vector<Record> ChangeTracker::Take() {
  taken_ = std::exchange(pending_, {});
  std::vector<Record> records;
  records.reserve(taken_.records.size());
  for (const auto& [id, save] : taken_.records) {
    records.push_back({id, save ? std::optional(save()) : std::nullopt});
  }
  return records;
}

Dependency ChangeTracker::OfStore() const {
  return LatestThat([](const Changes& changes) { return !changes.records.empty(); });
}

Dependency ChangeTracker::OfJob(const std::string& job) const {
  return LatestThat([&job](const Changes& changes) { return changes.jobs.contains(job); });
}

Dependency ChangeTracker::OfJobExceptKeys(const std::string& job) const {
  return LatestThat([&job](const Changes& changes) {
    const auto found = changes.jobs.find(job);
    return found != changes.jobs.end() && found->second;
  });
}

Dependency ChangeTracker::OfKey(const std::string& job, const std::string& key) const {
  return LatestThat([&](const Changes& changes) {
    return changes.jobs.contains(job) &&
           (changes.records.contains({RecordKind::kKey, job, key}) ||
            changes.records.contains({RecordKind::kKeyWriter, job, key}));
  });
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
