// Tracks which parts of the state have changed since storage last took them.
//
// The saved state is a set of records. A record is serialised when it is taken and not when it
// changes, so one that changes a thousand times between two commits costs one write.
//
// The tracker also knows which changes are not saved yet, so that a reply that shows none of them
// need not wait for a commit.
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

#include "absl/container/flat_hash_map.h"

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
  // The v1.Commit that was saved last. Every commit has it.
  kCommit = 15,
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

// The commit that must be saved before some part of the state may be shown.
enum class Dependency { kNone, kTakenCommit, kNextCommit };

class ChangeTracker {
 public:
  using Save = std::function<std::string()>;

  // If `enabled` is false, as it is without `--state`, nothing is tracked.
  explicit ChangeTracker(bool enabled) : enabled_(enabled) {}

  bool enabled() const { return enabled_; }
  bool empty() const { return pending_.records.empty(); }
  // Returns how many changes have ever been noted.
  uint64_t count() const { return count_; }
  // Marks a record as changed. `save` must stay callable until Take(), or until the record is noted
  // again. A null `save` deletes the record.
  void Note(const RecordId& id, Save save);
  // Replaces the changes to the job's key records so far with a kTombstone record.
  void NoteTombstone(const std::string& job);
  // Serialises and returns the changed records, which then no longer count as changed.
  std::vector<Record> Take();
  // Call this when what Take() last returned has been saved.
  void MarkSaved() { taken_ = {}; }
  void Discard() { pending_ = {}; }

  // These return what a reply depends on if it may show anything in the store, anything in a job,
  // anything in a job but its keys, or one key's value and writer. The records of sessions count
  // only for the first, since they show in no other session's replies.
  Dependency OfStore() const;
  Dependency OfJob(const std::string& job) const;
  Dependency OfJobExceptKeys(const std::string& job) const;
  Dependency OfKey(const std::string& job, const std::string& key) const;

 private:
  struct Changes {
    std::map<RecordId, Save> records;
    // The jobs that those records belong to. The value is true unless they are all values and
    // writers of keys.
    absl::flat_hash_map<std::string, bool> jobs;
  };

  template <typename Predicate>
  Dependency LatestThat(Predicate matches) const {
    if (matches(pending_)) return Dependency::kNextCommit;
    return matches(taken_) ? Dependency::kTakenCommit : Dependency::kNone;
  }

  const bool enabled_;
  uint64_t count_ = 0;
  Changes pending_;
  // The Save functions of these must not be called.
  Changes taken_;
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
