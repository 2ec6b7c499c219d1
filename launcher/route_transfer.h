// Passes a Route, with its open descriptors, to another process over a Unix socket of packets.
#pragma once

#include <optional>

#include "launcher/output_pump.h"

namespace muster::launcher {

// Returns false, with errno set, on failure.
bool SendRoute(int socket, const Route& route);

// Returns nullopt once the sender has closed the socket.
std::optional<Route> ReceiveRoute(int socket);

}  // namespace muster::launcher
