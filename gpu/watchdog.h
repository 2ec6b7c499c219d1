// Keeps a wait that the store cannot see, inside NCCL or on a socket, from outlasting its deadline
// or a peer. The waiting loop calls Check() as often as it likes.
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

  // Fails as kDeadlineExceeded past the deadline, and as kAborted if a member is lost or the
  // attempt has ended. `doing` is the subject of the message.
  absl::Status Check(absl::string_view doing);
  // Polls until `done` returns true or fails, or Check() fails.
  absl::Status Await(absl::string_view doing, const std::function<absl::StatusOr<bool>()>& done);

  // Check() asks the store nothing for a while, so that a short timing is not disturbed.
  void PostponeQuestion();

  // For an error that a peer's death would explain, such as a closed connection. It waits as long
  // as the store may need to notice a death. The result is kAborted if a peer has failed, and
  // otherwise `failure`, which this rank has then seen first-hand.
  absl::Status Attribute(const absl::Status& failure, absl::string_view doing);

  Client& client() const { return client_; }
  absl::Duration remaining() const;

 private:
  absl::Duration QuestionInterval() const;

  Client& client_;
  const absl::Duration timeout_;
  const absl::Time deadline_;
  absl::Time next_question_;
};

// Ends the attempt with `failure` as this rank's cause, so that peers stop waiting. A failure that
// came from the store, or that every rank reaches by itself, is left for them to meet.
void TellPeers(Client& client, const absl::Status& failure);

}  // namespace muster::gpu
