// The folder in which a store keeps its state (`muster serve --state`): creating it, locking it
// against a second store, and wording the errors about it.
//
// FolderStorage owns the StateFolder, which holds the lock until it is destroyed. Not thread-safe.
#pragma once

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "base/error.h"
#include "base/fd.h"

namespace muster {

class StateFolder {
 public:
  explicit StateFolder(std::string path) : path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  std::string PathOf(absl::string_view file) const;

  // Creates the folder if it is missing, and checks that this user may write to it.
  absl::Status Create() const;
  // Takes the lock, and writes this process's pid and host into the lock file. If another store
  // holds the lock, the error names that store.
  absl::Status Lock();
  // Puts the lock file back as Lock() found it, for a store that did not use the folder after all.
  void RestoreLockFile() const;

  // These return the error "cannot keep state in FOLDER: ...". `owner` is the text of the lock
  // file, or empty if that is not known.
  Error Refusal(absl::string_view why) const;
  absl::Status Damaged(absl::string_view cause) const;
  absl::Status InUse(absl::string_view owner) const;

 private:
  const std::string path_;
  Fd lock_;
  // What the lock file held before Lock() wrote to it. It is empty if the file was new.
  std::string previous_owner_;
};

}  // namespace muster
