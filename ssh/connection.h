// One `ssh` process. It logs in to a host, copies the executable if the host asks for it, and then
// carries messages to and from the relay there.
//
// The command owns one for each host, and calls it on the loop's thread. A handler may call
// Close(), but must not destroy the connection.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/system/child_process.h"
#include "base/system/event_loop.h"
#include "ssh/channel.h"
#include "ssh/login_command.h"

namespace muster::ssh {

class Connection {
 public:
  struct Limits {
    // How long logging in may take, and for how long the relay may be silent.
    absl::Duration login;
    absl::Duration silence;
  };
  struct Handlers {
    // The relay has started, so Send() may be called.
    std::function<void()> on_open;
    std::function<void(const FromHost&)> on_message;
    // The connection has closed by itself. The headline does not name the host.
    std::function<void(const Error&)> on_lost;
  };

  // `executable` must outlive the connection.
  Connection(EventLoop& loop, std::string login, const Executable& executable, Limits limits,
             Handlers handlers);

  void Open();
  // Does nothing unless the relay has started, and the connection is still open.
  void Send(const ToHost& message);
  // Ends the ssh process. No handler is called afterwards.
  void Close();
  // Sends heartbeats and enforces the limits. Time is counted in ticks, so that a pause of this
  // process is not taken for the host's silence.
  void Tick(absl::Duration interval);

  // Returns whether it is in a login that has just begun, or in a copy. Few should be at a time.
  bool is_starting() const;

 private:
  enum class Phase { kUnopened, kLoggingIn, kInScript, kCopying, kOpen, kClosed };

  absl::Status StartSsh();
  void OnLine(absl::string_view line);
  void OnEnd();
  // Returns whether there may be more to read.
  bool ReadStderr();
  // Reports `error`, with the last lines of ssh's stderr as notes.
  void Lose(Error error);

  EventLoop& loop_;
  const std::string login_;
  const Executable& executable_;
  const Limits limits_;
  const Handlers handlers_;
  Phase phase_ = Phase::kUnopened;
  std::optional<Child> ssh_;
  Fd socket_;
  Fd stderr_;
  std::optional<Channel> channel_;
  std::optional<Watch> stderr_watch_;
  std::string stderr_tail_;
  absl::Duration silent_for_;
  absl::Duration since_heartbeat_;
  uint64_t written_at_last_tick_ = 0;
};

}  // namespace muster::ssh
