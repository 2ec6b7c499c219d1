// Keeps the core's records on disk, in an SQLite database in the state folder, so that a store
// survives a restart. docs/state.md describes the files.
//
// A FolderStorage that is destroyed before its first Commit() leaves the folder as it was. The
// Engine owns it. Not thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "base/file_io.h"
#include "server/storage/sqlite.h"
#include "server/storage/state_folder.h"
#include "server/storage/storage.h"
#include "server/storage/tombstones.h"

namespace muster {

class FolderStorage final : public Storage {
 public:
  // Creates the folder if need be, and locks it. Fails if another store is using it, if a newer
  // muster has written it, or if it is damaged.
  static absl::StatusOr<std::unique_ptr<FolderStorage>> Open(const std::string& folder);
  ~FolderStorage() override;

  absl::StatusOr<std::vector<core::Record>> ReadAll() override;
  absl::Status Commit(const std::vector<core::Record>& records) override;
  bool has_state() const { return has_tables_; }
  // Makes the first commit, for a copy of another state. If that fails or is interrupted, ReadAll()
  // refuses the folder from then on, until a copy succeeds.
  absl::Status CommitCopy(const std::vector<core::Record>& records);
  // What is cleaned is the rows that a tombstone has deleted.
  bool needs_cleaning() const override { return !tombstones_.empty(); }
  absl::Status CleanSlice(bool disk_is_full) override;
  // The reserve is disk space that is set aside at the first commit.
  bool ReleaseReserve() override;
  // This first gives the space that deletions have freed back to the file system. It needs room for
  // the reserve and somewhat more.
  bool RegainSpace() override;
  absl::Status Damaged(absl::string_view cause) const override { return folder_.Damaged(cause); }

 private:
  explicit FolderStorage(std::string folder) : folder_(std::move(folder)) {}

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
