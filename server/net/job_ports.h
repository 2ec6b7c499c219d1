// Gives jobs a port each for PyTorch's wire, which cannot name a job.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/net/listener.h"

namespace muster::net {

class JobPorts {
 public:
  struct Hooks {
    std::function<void(const std::string& job, Protocol, Fd socket, const Ip& peer)> route;
    std::function<bool(const std::string& job)> in_use;
    std::function<void(std::string)> warn;
  };

  // The ports are from `first` to `last`, or any free ones if both are zero.
  JobPorts(EventLoop& loop, const Ip& bind, uint16_t first, uint16_t last,
           absl::Duration first_bytes, Hooks hooks);

  // Opens a port that the job had before a restart, or warns that it cannot.
  void Reopen(const std::string& job, uint16_t number);

  // The job's port, which is opened if need be. When all are given out, the one that has been
  // unused for longest is taken back, if that is more than kJobPortIdle.
  absl::StatusOr<uint16_t> Open(const std::string& job);

 private:
  struct Port {
    uint16_t number;
    absl::Time last_used;
    std::unique_ptr<Listener> listener;
  };

  uint16_t Serve(const std::string& job, Fd socket);
  Fd BindFree() const;
  bool Reclaim();

  EventLoop& loop_;
  const Ip bind_;
  const uint16_t first_;
  const uint16_t last_;
  const absl::Duration first_bytes_;
  const Hooks hooks_;
  std::map<std::string, Port> ports_;
};

}  // namespace muster::net
