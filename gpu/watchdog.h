// Ends a wait that the store cannot see, such as one inside NCCL or on a socket, when its deadline
// passes or another rank fails. The waiting loop calls Check() as often as it likes, and Check()
// polls the store at a limited rate.
//
// A Watchdog borrows its client, which must outlive it. It starts no thread and has no lock, so
// only one thread may use it.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "muster/client.h"

namespace muster::gpu {

class Watchdog {
 public:
  // `client` must have joined. The deadline is `timeout` from now.
  Watchdog(Client& client, absl::Duration timeout);

  // Fails with kDeadlineExceeded after the deadline, and with kAborted if a member is lost or the
  // attempt has ended. `doing` starts the message, as in "all-reduce was abandoned: ...".
  absl::Status Check(absl::string_view doing);
  // Polls until `done` returns true or fails, or Check() fails.
  absl::Status Await(absl::string_view doing, const std::function<absl::StatusOr<bool>()>& done);

  // Keeps Check() from polling the store for one interval, so that a short timing is not disturbed.
  void PostponeStorePoll();

  // Finds out whether another rank caused `failure`, which is an error that a rank's death would
  // explain, such as a closed connection. It waits as long as the store may need to notice a death.
  // Returns kAborted if another rank has failed, and kDeadlineExceeded if the deadline has passed.
  // Otherwise it returns `failure`, which is then this rank's own to report.
  absl::Status AttributeFailure(const absl::Status& failure, absl::string_view doing);

  Client& client() const { return client_; }
  // Returns the time until the deadline.
  absl::Duration remaining() const;

 private:
  absl::Duration StorePollInterval() const;

  Client& client_;
  const absl::Duration timeout_;
  const absl::Time deadline_;
  absl::Time next_store_poll_;
};

// If `failure` is this rank's own, ends the attempt with it as the cause, so that the other ranks
// stop waiting. Does nothing for a failure that came from the store, or that every rank meets by
// itself, such as a timeout.
void EndAttemptIfOwnFailure(Client& client, const absl::Status& failure);

}  // namespace muster::gpu
