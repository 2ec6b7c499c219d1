// One store's part in choosing the active store. Whichever creates the active key first has won,
// and stays active until it resigns or its lease ends. etcd decides that, so muster has no
// consensus of its own.
//
//   while ((storage = election.TryToWin(deadline).value()) == nullptr) Pause();
//
// The caller owns the Election, and calls it from one thread at a time. Destroying it resigns.
#pragma once

#include <functional>
#include <memory>

#include "muster/v1/store.pb.h"
#include "server/etcd/lease.h"
#include "server/etcd/log_storage.h"

namespace muster::etcd {

class Election {
 public:
  // `self` has no lease yet. `warn` goes to the LogStorage.
  Election(std::shared_ptr<Client> client, Candidate self,
           std::function<void(const absl::Status&)> warn);

  // Reads what the active store has committed, and takes over if there is none. Returns null if
  // another store is active. After kFailedPrecondition, trying again will not help.
  absl::StatusOr<std::unique_ptr<LogStorage>> TryToWin(const NextDeadline& deadline);
  // Lets another store take over at once, if etcd can be reached.
  void Resign() { lease_.reset(); }

  // Asks etcd which stores are running. TryToWin() does that too.
  absl::Status Refresh(const Deadline& deadline);
  // Returns what is known of the stores. It has no role.
  const v1::Replication& view() const { return view_; }

 private:
  // Fails if the clients of the active store could not use this one.
  absl::Status CheckSameAccess(const Candidate& active) const;
  // Creates the state if there is none, and returns the control keys after the log has been read.
  absl::StatusOr<Control> Follow(const NextDeadline& deadline);
  // Makes sure that this store has a lease and a key under it.
  absl::Status Register(const Control& control, const NextDeadline& deadline);
  void UpdateView(const Control& control);

  const std::shared_ptr<Client> client_;
  const std::function<void(const absl::Status&)> warn_;
  Candidate self_;
  std::unique_ptr<Lease> lease_;
  LogReader reader_;
  v1::Replication view_;
};

}  // namespace muster::etcd
