// Finds out from /proc what holds a TCP port on this host.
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
  // The letter that `ps` shows.
  char state = '?';
};

struct PortHolder {
  enum class Use { kListening, kConnected, kBound, kClosing };

  Use use = Use::kListening;
  Ip ip;
  // Who opened the socket. The kernel tells anyone that.
  std::string user;
  // Oldest first. Empty if they are another user's, or in another container.
  std::vector<ProcessInfo> processes;
};

// The socket that keeps `ip` and `port` from being bound, if it can be found.
std::optional<PortHolder> FindPortHolder(const Ip& ip, uint16_t port);

}  // namespace muster::net
