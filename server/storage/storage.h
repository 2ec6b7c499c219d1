// The core's records on disk, in a folder of their own. docs/state.md describes the files.
//
//   MUSTER_ASSIGN_OR_RETURN(auto journal, Storage::Open(folder));
//   MUSTER_RETURN_IF_ERROR(journal->Commit(store.TakeChanges()));
//
// A journal that is closed before its first Commit() leaves the folder as it was. Not thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "server/core/common/change_tracker.h"
#include "server/storage/sqlite.h"

namespace muster {

// A folder with a higher one is refused.
inline constexpr int kStateFormat = 2;

class Storage {
 public:
  // Makes the folder if need be. Refuses one that is in use, newer or damaged.
  static absl::StatusOr<std::unique_ptr<Storage>> Open(const std::string& folder);
  ~Storage();

  absl::StatusOr<std::vector<core::Record>> ReadAll();
  // All or nothing, and proof against power loss once it returns. kResourceExhausted means that the
  // disk is full and nothing was written; after any other error, what the disk holds is unknown.
  absl::Status Commit(const std::vector<core::Record>& records);
  // Some space is set aside from the first commit on, so that a store whose disk has filled can
  // still be emptied. Regaining it first returns what deletions have freed, and needs room to
  // spare.
  void ReleaseReserve() const;
  bool RegainReserve();

  // The refusal of this folder, for a `cause` that was found in it.
  absl::Status Damaged(absl::string_view cause) const;

 private:
  explicit Storage(std::string folder) : folder_(std::move(folder)) {}

  std::string PathOf(absl::string_view file) const;
  absl::Status MakeFolder() const;
  absl::Status Lock();
  absl::Status InUse(absl::string_view owner) const;
  absl::Status Inspect();
  absl::Status Create();
  absl::Status Write(const std::vector<core::Record>& records);
  // A commit whose fsync failed is whole in the log, and would come back after a crash although it
  // was refused. This writes an empty commit in its place, and returns whether that worked.
  bool OverwriteFailedCommit();
  void WriteMark();

  const std::string folder_;
  Fd lock_;
  // What the lock file held before, which is nothing if it was new.
  std::string previous_owner_;
  Fd mark_;
  // It has no name, so it goes with the process.
  Fd reserve_;
  std::optional<Database> database_;
  bool has_tables_ = false;
  // Set by the first commit.
  bool has_current_format_ = false;
  int64_t commits_ = 0;
};

}  // namespace muster
