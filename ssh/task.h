// The `muster run` or `muster check` that a relay starts on its host. Through a Task, that process
// learns its place in the job, and sends its messages and its result to the local machine.
//
// main() owns the one Task, and uses it on the main thread.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "check/common/check.pb.h"
#include "discovery/rendezvous_config.h"
#include "launcher/agent/actions.h"
#include "ssh/ssh.pb.h"

namespace muster::ssh {

// The hidden command, which is followed by "run" or "check" and its arguments.
inline constexpr const char* kTaskCommand = "ssh-task";
// The task reads its Placement from the first, and writes FromHost messages to the second.
inline constexpr int kPlacementFd = 3;
inline constexpr int kToRelayFd = 4;

class Task {
 public:
  // From now on, what this process prints with base/console.h goes to the relay, as do
  // heartbeats. Call it before any other thread starts.
  static absl::StatusOr<Task> Attach();

  // Replaces the flags that say where the nodes meet, and as what.
  void Place(discovery::RendezvousFlags& flags) const;

  // Only the first result counts.
  void SendResult(const launcher::Exit& exit);
  // `report` must be set if sends_report().
  void SendResult(bool passed, const std::optional<check::Report>& report);

  // Whether the local machine wants the whole report of a check from this host.
  bool sends_report() const { return placement_.sends_report(); }

 private:
  void Send(const TaskResult& result);

  Placement placement_;
  bool has_sent_result_ = false;
};

}  // namespace muster::ssh
