// A store that serves a port from threads of its own, for `muster serve` or embedded in a command.
//
//   MUSTER_ASSIGN_OR_RETURN(auto server, Server::Start({.port = 0}));
//   Announce(server->port());
//
// Destroying it tells everyone who waits, then stops.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"

namespace muster {

struct ServerOptions {
  // The default is every interface.
  Ip bind = {};
  // Zero picks a free port.
  uint16_t port = kDefaultPort;
  // The flag that sets `port`, for errors.
  std::string port_flag = "--port";
  // Who may call, besides this host. Unset means the private ranges.
  std::optional<std::vector<Subnet>> allow = std::nullopt;
  // For callers that give none.
  uint32_t default_world_size = 0;
  // Gets one line per event, on the server's thread. May be empty.
  std::function<void(bool is_warning, const std::string& text)> log = nullptr;
};

class Server {
 public:
  // Also raises the process's limit on open files. A port in use fails as kAlreadyExists.
  static absl::StatusOr<std::unique_ptr<Server>> Start(ServerOptions options);
  virtual ~Server() = default;

  virtual uint16_t port() const = 0;
};

}  // namespace muster
