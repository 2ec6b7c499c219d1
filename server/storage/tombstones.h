// Deletes a large job's keys from the database in slices, so that no commit stalls other jobs.
//
// A reset commits one kTombstone row. From then on, the job's key rows with a lower rowid than the
// tombstone's are dead, and are never loaded. SQLite gives a new row a higher rowid than any other,
// so the job can be used again at once, provided that its rows are replaced and not updated in
// place. The tombstone is deleted with the last dead row.
//
// FolderStorage owns it. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "server/core/common/change_tracker.h"
#include "server/storage/sqlite.h"

namespace muster {

class Tombstones {
 public:
  // The rowid of each tombstone, by its job.
  using Rowids = std::map<std::string, int64_t>;

  static absl::StatusOr<Rowids> Read(Database& database);
  static bool IsDead(const Rowids& tombstones, const core::RecordId& id, int64_t rowid);

  // Call this for each tombstone that is found or written. It does no harm if the write fails.
  void Add(const std::string& job) { cursors_[job] = {}; }
  bool Contains(const std::string& job) const { return cursors_.contains(job); }
  bool empty() const { return cursors_.empty(); }
  // Deletes some dead rows, in a transaction that the caller must roll back if this fails. There
  // must be a tombstone.
  absl::Status PurgeSlice(Database& database);

 private:
  // The job has no dead rows before this place in the table's index.
  struct Cursor {
    // An index into kKeyRecordKinds.
    size_t kind = 0;
    std::string name;
  };

  std::map<std::string, Cursor> cursors_;
};

}  // namespace muster
