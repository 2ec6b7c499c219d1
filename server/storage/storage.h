// Keeps the core's records on disk, in an SQLite database in the state folder, so that a store
// survives a restart. docs/state.md describes the files.
//
//   MUSTER_ASSIGN_OR_RETURN(auto storage, Storage::Open(folder));
//   MUSTER_RETURN_IF_ERROR(storage->Commit(store.TakeChanges()));
//
// A Storage that is destroyed before its first Commit() leaves the folder as it was. The Engine
// owns it. Not thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "base/file_io.h"
#include "server/core/common/change_tracker.h"
#include "server/storage/sqlite.h"
#include "server/storage/state_folder.h"
#include "server/storage/tombstones.h"

namespace muster {

// The version of the stored format. A folder with a higher version is refused.
inline constexpr int kStateFormat = 3;

class Storage {
 public:
  // Creates the folder if need be, and locks it. Fails if another store is using it, if a newer
  // muster has written it, or if it is damaged.
  static absl::StatusOr<std::unique_ptr<Storage>> Open(const std::string& folder);
  ~Storage();

  // Returns every record but the tombstones and what they have deleted. Fails if one does not match
  // its checksum.
  absl::StatusOr<std::vector<core::Record>> ReadAll();
  // Writes all of `records` or none, and deletes those that have no value. Once it returns OK, they
  // survive a power loss. kResourceExhausted means that the disk is full and nothing was written.
  // After any other error, what the disk holds is unknown.
  absl::Status Commit(const std::vector<core::Record>& records);
  // Returns whether rows that a tombstone has deleted may still take up space.
  bool has_dead_rows() const { return !tombstones_.empty(); }
  // Removes some of those rows, of which there must be some. This changes no record, so after
  // kResourceExhausted it can simply be tried again. Other errors are as for Commit().
  absl::Status PurgeSlice(bool disk_is_full);
  // The reserve is disk space that is set aside at the first commit, so that a store whose disk has
  // filled can still commit deletions. This makes that space available to the database.
  void ReleaseReserve() const;
  // Gives the space that deletions have freed back to the file system, and then sets the reserve
  // aside again. Returns false unless there is space for it and somewhat more.
  bool RegainReserve();

  // Returns the error that refuses this folder as damaged, with `cause` as its note.
  absl::Status Damaged(absl::string_view cause) const { return folder_.Damaged(cause); }

 private:
  explicit Storage(std::string folder) : folder_(std::move(folder)) {}

  // Opens the database if there is one, and checks that it is muster's, of a known format, intact
  // and not missing commits.
  absl::Status OpenAndVerify();
  // Creates the files that are missing, and configures SQLite. The first commit calls it.
  absl::Status PrepareForWriting();
  absl::Status Write(const std::vector<core::Record>& records);
  absl::Status WriteRecord(const core::Record& record);
  // Words an error from a write, whose code becomes kResourceExhausted or kInternal.
  absl::Status WriteError(const absl::Status& cause) const;
  // A commit whose fsync failed is complete in the write-ahead log, so it would reappear after a
  // crash although it was refused. This writes an empty commit over it, and returns whether that
  // worked.
  bool OverwriteFailedCommit();
  void WriteCommitMarker();

  StateFolder folder_;
  Fd commit_marker_;
  // This file is unlinked, so its space is freed when the process ends.
  Fd reserve_;
  std::optional<Database> database_;
  Tombstones tombstones_;
  bool has_tables_ = false;
  // Set by the first commit.
  bool has_current_format_ = false;
  int64_t commits_ = 0;
};

}  // namespace muster
