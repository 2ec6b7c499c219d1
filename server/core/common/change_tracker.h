// Which parts of the state have changed since the journal last took them.
//
// The state is a set of records. Each is written out when it is taken rather than when it changes,
// so one that changes a thousand times between commits costs one write.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace muster::core {

// The numbers are stored. A record refers only to those of lower kinds.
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
  // Has the name of a key, and holds the attempt whose worker wrote it.
  kKeyWriter = 10,
};

struct RecordId {
  RecordKind kind;
  std::string job;
  std::string name;

  auto operator<=>(const RecordId&) const = default;
};

struct Record {
  RecordId id;
  // A key's value or writer, or a message of state.proto. Unset for a record that is to be deleted.
  std::optional<std::string> value;
};

class ChangeTracker {
 public:
  using Save = std::function<std::string()>;

  // Unless `enabled`, everything here does nothing.
  explicit ChangeTracker(bool enabled) : enabled_(enabled) {}

  bool enabled() const { return enabled_; }
  bool empty() const { return pending_.empty(); }
  // `save` must stay callable until Take(), or until the record is noted again. Null deletes.
  void Note(const RecordId& id, Save save);
  std::vector<Record> Take();
  void Discard() { pending_.clear(); }

 private:
  const bool enabled_;
  std::map<RecordId, Save> pending_;
};

// A record that exists for as long as this object does, so `save` may refer to the object's owner.
class PersistentRecord {
 public:
  PersistentRecord() = default;
  PersistentRecord(ChangeTracker& changes, RecordId id, ChangeTracker::Save save);

  // Call when what `save` returns has changed.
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
