// The store's id and the commits that it has made. By these a client tells a store that has kept
// its state from one that has lost it, or that has gone back to an older copy.
//
// Numbers alone would not do, because a store that is restored from a backup uses the later numbers
// again. So each load of the state starts a term, and a commit is named by its number and its term.
//
// The Store owns it. Only the thread that calls the Store may use it.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/core/common/context.h"

namespace muster::core {

class CommitHistory {
 public:
  struct Saved {
    std::string store_id;
    // The first commit of each term, oldest first. Format 1 has neither these nor `last`.
    std::vector<v1::Commit> terms;
    v1::Commit last;
  };

  // Fails if `records` hold no id.
  static absl::StatusOr<Saved> Find(const std::vector<Record>& records);

  explicit CommitHistory(Context& context);
  void Load(const Saved& saved);

  // Numbers the next commit, and adds its own record to the changes.
  void StartCommit();
  void MarkSaved() { saved_ = taken_; }
  const v1::Commit& taken() const { return taken_; }
  const v1::Commit& saved() const { return saved_; }

  // Fails if a client has seen a commit that is not in this history.
  absl::Status CheckHas(const v1::Commit& seen) const;

 private:
  std::string SaveStore() const;

  Context& context_;
  std::vector<v1::Commit> terms_;
  v1::Commit taken_;
  v1::Commit saved_;
  bool has_started_term_ = false;
  const PersistentRecord store_record_;
};

}  // namespace muster::core
