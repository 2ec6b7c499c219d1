// The launcher's side of the hook in python/hook/: the private folder from which workers load it,
// a connection from each worker that has made a process group, and one for each StartUp. What
// arrives is untrusted, so a hook that sends too much, or anything but a HookMessage, is dropped.
//
// WorkerProbes owns it. It is not thread-safe, and nothing in it blocks.
#pragma once

#include <poll.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/fd.h"
#include "launcher/agent/events.h"

namespace muster::launcher {

class HookLinks {
 public:
  enum class Request : char { kSample = 'p', kState = 'd' };

  // What is known of one worker's hook.
  struct Status {
    // Zero until it has called.
    pid_t pid = 0;
    bool has_stepped_back = false;
    // How many requests it has yet to answer on an open socket, and since when it has owed an
    // answer.
    int unanswered = 0;
    absl::Time asked_at;
    // The latest sample, and whether it has come since it was last taken.
    std::optional<watch::HookSample> sample;
    bool sample_is_new = false;
    // The latest state. It is dropped when a sample shows that the rank has moved since.
    std::optional<watch::HookState> state;
    absl::Time state_at;
  };
  struct Hook : Status {
    // Invalid before the hook has called, and after it has gone.
    Fd socket;
    std::string received;
  };

  HookLinks(uint32_t first_rank, uint32_t count)
      : first_rank_(first_rank), hooks_(count), starters_(count) {}

  // Makes a folder under TMPDIR, with the hook's files and a socket. The caller must remove it.
  absl::Status Open();
  const std::string& folder() const { return folder_; }

  // Adds the descriptors that Read() should be called for.
  void AddDescriptors(std::vector<pollfd>& descriptors) const;
  // Takes in whatever has arrived, and returns the hooks that have stepped back.
  std::vector<HookSteppedBack> Read();
  // Returns the StartUps that Read() has taken in.
  std::vector<watch::StartUp> TakeStartUps() { return std::exchange(start_ups_, {}); }
  // Sends nothing to a hook that owes an answer to an earlier request of this kind.
  void Ask(Hook& hook, Request request);

  // In local-rank order.
  std::vector<Hook>& hooks() { return hooks_; }

 private:
  // The processes of one worker that have sent a StartUp.
  struct Starters {
    size_t count = 0;
    // One for each InitCall. A process closes its socket when it leaves that group.
    std::vector<Fd> sockets;
  };

  void AddStartUp(watch::StartUp start_up, Fd socket);
  void AcceptCalls();
  // Gives `caller` its place once its first line has come. Returns false while it has not.
  bool Introduce(Hook& caller);
  // Returns why the hook has stepped back, if it has.
  static std::optional<std::string> Handle(Hook& hook, const std::string& line);

  const uint32_t first_rank_;
  std::string folder_;
  Fd listener_;
  std::vector<Hook> callers_;
  std::vector<Hook> hooks_;
  std::vector<Starters> starters_;
  std::vector<watch::StartUp> start_ups_;
};

}  // namespace muster::launcher
