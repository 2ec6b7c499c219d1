// Passes an OutputRoute, with its open file descriptors, to another process over a Unix packet
// socket. A launcher that exits uses this to hand the output of leftover processes to its keeper.
//
// The functions keep no state, so any thread may call them. The receiver owns its copies of the
// descriptors.
#pragma once

#include <optional>

#include "launcher/process/output_forwarder.h"

namespace muster::launcher {

// Returns false, with errno set, on failure.
bool SendOutputRoute(int socket, const OutputRoute& route);

// Returns nullopt once the sender has closed the socket.
std::optional<OutputRoute> ReceiveOutputRoute(int socket);

}  // namespace muster::launcher
