// Opens a separate TCPStore port for each job that asks for one. The TCPStore protocol cannot name
// a job, so the port that a client connects to identifies its job.
//
// The Server owns JobPorts, which owns a Listener for each port. Only the event loop's callbacks
// may call it once the loop runs.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/net/listener.h"

namespace muster::net {

class JobPorts {
 public:
  struct Hooks {
    // Receives each connection to a job's port, once its protocol is known.
    std::function<void(const std::string& job, Protocol, Fd socket, const SocketAddress& peer)>
        route;
    // Returns whether the job may still use its port.
    std::function<bool(const std::string& job)> in_use;
    std::function<void(std::string)> warn;
  };

  struct Range {
    // The ports to give out first. Both numbers are zero if there is no such range.
    uint16_t first = 0;
    uint16_t last = 0;
    // Once the range is used up, jobs get any free port, until this many jobs have a port.
    size_t jobs_max = 0;
  };

  JobPorts(EventLoop& loop, UnauthenticatedConnections& unauthenticated, const Ip& bind,
           Range range, absl::Duration first_bytes_timeout, Hooks hooks);

  // Opens the port that `job` had before the store restarted, or logs a warning if it cannot.
  void Reopen(const std::string& job, uint16_t number);

  // Returns the job's port, and opens one if it has none. If the range is used up, a port is taken
  // back from a job that can no longer use it. A port that may still be used is never taken back,
  // because its job's clients would then reach another job.
  absl::StatusOr<uint16_t> Open(const std::string& job);

 private:
  struct Port {
    uint16_t number;
    absl::Time last_used;
    std::unique_ptr<Listener> listener;
  };

  uint16_t Serve(const std::string& job, Fd socket);
  // Returns a socket that listens on a free port of the range, or an invalid one if none is free.
  Fd BindFree(const std::string& job) const;
  // Returns the job whose port was used least recently, among the jobs for which the `in_use` hook
  // returns the value given here.
  std::optional<std::string> LeastRecentlyUsed(bool in_use) const;

  EventLoop& loop_;
  UnauthenticatedConnections& unauthenticated_;
  const Ip bind_;
  const Range range_;
  const absl::Duration first_bytes_timeout_;
  const Hooks hooks_;
  std::map<std::string, Port> ports_;
};

}  // namespace muster::net
