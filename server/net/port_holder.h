// Finds out from /proc which processes hold a TCP port on this host, for the error that says that a
// port is in use.
//
// The function keeps no state and returns plain values, so any thread may call it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/address.h"

namespace muster::net {

struct ProcessInfo {
  pid_t pid = 0;
  std::string user;
  std::string command;
  absl::Duration age;
  // The process's state, as the letter that `ps` shows.
  char state = '?';
};

struct PortHolder {
  enum class Use { kListening, kConnected, kBound, kClosing };

  Use use = Use::kListening;
  Ip ip;
  // The user who opened the socket. The kernel shows this even if it hides the processes.
  std::string user;
  // The processes that have the socket open, oldest first. It is empty if they belong to another
  // user or are in another container.
  std::vector<ProcessInfo> processes;
};

// Describes the socket that keeps `ip` and `port` from being bound. Returns nullopt if it cannot be
// found.
std::optional<PortHolder> FindPortHolder(const Ip& ip, uint16_t port);

}  // namespace muster::net
