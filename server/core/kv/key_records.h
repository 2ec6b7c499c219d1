// Tells the ChangeTracker which records a change to a job's keys affects.
//
// A value is one kKey record until something is appended to it. If it is large by then, what is
// appended goes into kKeySuffix records, so that the bytes saved are in proportion to the bytes
// added. Only the last of a value's records is ever saved again, and only while it is small.
//
// A KeySpace owns it. Only the thread that calls the Store may use it.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "server/core/common/change_tracker.h"

namespace muster::core {

class KeySpace;

class KeyRecords {
 public:
  KeyRecords(KeySpace& keys, ChangeTracker& changes, std::string job)
      : keys_(keys), changes_(changes), job_(std::move(job)) {}
  KeyRecords(const KeyRecords&) = delete;
  KeyRecords& operator=(const KeyRecords&) = delete;

  // Call these after the change. The first is for a key that was set or erased, and the second for
  // one that was set to a value that need not be saved.
  void NoteValue(absl::string_view key);
  void NoteEphemeralValue(absl::string_view key);
  void NoteAppend(absl::string_view key, size_t old_size);
  void NoteWriter(absl::string_view key);
  // Deletes the records of all keys with one tombstone.
  void NoteAllErased();

  // Appends a kKeySuffix record to its key. Fails unless it starts where the value ends so far.
  absl::Status LoadSuffix(absl::string_view name, absl::string_view suffix);

 private:
  RecordId IdOfPart(absl::string_view key, size_t offset) const;
  // Marks as changed the record that starts at `offset` in the key's value.
  void NotePart(absl::string_view key, size_t offset);

  KeySpace& keys_;
  ChangeTracker& changes_;
  const std::string job_;
  // Where each kKeySuffix record starts, in rising order, for the keys that have any.
  absl::flat_hash_map<std::string, std::vector<size_t>> suffix_offsets_;
  // The keys whose values are large and ephemeral. No suffix can be saved without its value.
  absl::flat_hash_set<std::string> unsaved_;
};

}  // namespace muster::core
