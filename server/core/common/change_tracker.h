// Tracks which parts of the state have changed since storage last took them.
//
// The saved state is a set of records. A record is serialised when it is taken and not when it
// changes, so one that changes a thousand times between two commits costs one write.
//
// The Context owns the ChangeTracker. Only the thread that calls the Store may use it.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace muster::core {

// These numbers are stored on disk. Records are loaded in this order, so a record may refer only to
// records of a lower kind.
enum class RecordKind {
  kStore = 1,
  kKey = 2,
  kReply = 3,
  kSession = 4,
  kMember = 5,
  kAttempt = 6,
  kSeries = 7,
  kAssignment = 8,
  kPort = 9,
  // It has the name of a key, and holds the name of the attempt whose worker wrote that key.
  kKeyWriter = 10,
  kRun = 11,
  kPastAttempt = 12,
  // Bytes that were appended to a key's value. Its name is their offset in the value, a slash and
  // the key. See kv/key_records.h.
  kKeySuffix = 13,
  // Stands for the deletion of all the job's key records that earlier commits saved. It has no name
  // and an empty value. Storage applies it, so it is never loaded. See storage/tombstones.h.
  kTombstone = 14,
};

// The kinds of record that hold a job's keys.
inline constexpr std::array kKeyRecordKinds = {RecordKind::kKey, RecordKind::kKeyWriter,
                                               RecordKind::kKeySuffix};

struct RecordId {
  RecordKind kind;
  std::string job;
  std::string name;

  auto operator<=>(const RecordId&) const = default;
};

struct Record {
  RecordId id;
  // A key's value, suffix or writer, or a message of state.proto. It is unset if the record is to
  // be deleted.
  std::optional<std::string> value;
};

class ChangeTracker {
 public:
  using Save = std::function<std::string()>;

  // If `enabled` is false, as it is without `--state`, nothing is tracked.
  explicit ChangeTracker(bool enabled) : enabled_(enabled) {}

  bool enabled() const { return enabled_; }
  bool empty() const { return pending_.empty(); }
  // Marks a record as changed. `save` must stay callable until Take(), or until the record is noted
  // again. A null `save` deletes the record.
  void Note(const RecordId& id, Save save);
  // Replaces the changes to the job's key records so far with a kTombstone record.
  void NoteTombstone(const std::string& job);
  // Serialises and returns the changed records, which then no longer count as changed.
  std::vector<Record> Take();
  void Discard() { pending_.clear(); }

 private:
  const bool enabled_;
  std::map<RecordId, Save> pending_;
};

// Keeps a record on disk for as long as this object exists. An object that is saved holds one as a
// member, so that `save` can safely refer to that object.
class PersistentRecord {
 public:
  PersistentRecord() = default;
  PersistentRecord(ChangeTracker& changes, RecordId id, ChangeTracker::Save save);

  // Call this whenever what `save` would return has changed.
  void MarkChanged() const;
  explicit operator bool() const { return entry_ != nullptr; }

 private:
  struct Entry {
    Entry(ChangeTracker& owner, RecordId record, ChangeTracker::Save saver)
        : changes(owner), id(std::move(record)), save(std::move(saver)) {}
    ~Entry() { changes.Note(id, nullptr); }

    ChangeTracker& changes;
    const RecordId id;
    const ChangeTracker::Save save;
  };

  std::unique_ptr<Entry> entry_;
};

}  // namespace muster::core
