// Gives jobs a port each for PyTorch's wire, which cannot name a job.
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
    std::function<void(const std::string& job, Protocol, Fd socket, const SocketAddress& peer)>
        route;
    // Whether the job may still use its port.
    std::function<bool(const std::string& job)> in_use;
    std::function<void(std::string)> warn;
  };

  struct Range {
    // Both are zero for none.
    uint16_t first = 0;
    uint16_t last = 0;
    // Once those are given out, jobs get any free port, until this many have one.
    size_t jobs_max = 0;
  };

  JobPorts(EventLoop& loop, Strangers& strangers, const Ip& bind, Range range,
           absl::Duration first_bytes, Hooks hooks);

  // Opens a port that the job had before a restart, or warns that it cannot.
  void Reopen(const std::string& job, uint16_t number);

  // The job's port, which is opened if need be. When the range is given out, a port that
  // its job can no longer use is taken back. One that it may still use never is, since that job's
  // clients would then meet another's.
  absl::StatusOr<uint16_t> Open(const std::string& job);

 private:
  struct Port {
    uint16_t number;
    absl::Time last_used;
    std::unique_ptr<Listener> listener;
  };

  uint16_t Serve(const std::string& job, Fd socket);
  Fd BindFree(const std::string& job) const;
  // The job whose port has been unused for longest, among those that may or may not still use it.
  std::optional<std::string> LongestUnused(bool in_use) const;

  EventLoop& loop_;
  Strangers& strangers_;
  const Ip bind_;
  const Range range_;
  const absl::Duration first_bytes_;
  const Hooks hooks_;
  std::map<std::string, Port> ports_;
};

}  // namespace muster::net
