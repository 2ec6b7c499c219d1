// Keeps the core's records, so that a store outlives its process. FolderStorage keeps them on a
// disk, and etcd::LogStorage in etcd.
//
//   MUSTER_RETURN_IF_ERROR(storage->Commit(store.TakeChanges()));
//   store.MarkSaved();
//
// The methods block, so the Engine calls them on threads of its own. Only one may run at a time,
// except where a method says otherwise.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/core/common/change_tracker.h"

namespace muster {

// The version of the stored format. A state with a higher version is refused.
inline constexpr int kStateFormat = 3;

class Storage {
 public:
  virtual ~Storage() = default;

  // Returns every record but the tombstones and what they have deleted. Fails if one is damaged.
  virtual absl::StatusOr<std::vector<core::Record>> ReadAll() = 0;
  // Writes all of `records` or none, and deletes those that have no value. Once it returns OK, they
  // survive a power loss. kResourceExhausted means that there is no space and nothing was written.
  // After any other error, it is not known whether they were.
  virtual absl::Status Commit(const std::vector<core::Record>& records) = 0;

  // Returns whether records that were deleted or replaced take up space that can be freed.
  virtual bool needs_cleaning() const = 0;
  // Frees some of that space. This changes no record, so after kResourceExhausted it can simply be
  // tried again. Other errors are as for Commit().
  virtual absl::Status CleanSlice(bool is_full) = 0;

  // A reserve is space that is set aside, so that a store that has run out can still commit
  // deletions. This makes it available, and returns false if this kind of storage has none.
  virtual bool ReleaseReserve() = 0;
  // Returns whether there is space for writes again, and if so sets the reserve aside.
  virtual bool RegainSpace() = 0;

  // Returns whether another store can take this storage over. If so, a commit fails once one has,
  // and any error but kResourceExhausted means that one may have.
  virtual bool is_shared() const { return false; }
  // Succeeds only if no other store had taken over when the call began. It may run beside any other
  // method.
  virtual absl::Status CheckFence() { return absl::OkStatus(); }
  // Makes calls that wait for a network fail soon, now and later. Any thread may call it.
  virtual void Cancel() {}

  // Returns the error that refuses the state as damaged, with `cause` as its note.
  virtual absl::Status Damaged(absl::string_view cause) const = 0;
};

}  // namespace muster
