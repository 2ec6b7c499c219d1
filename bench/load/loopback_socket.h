// Connects simulated clients to a server on loopback. The caller owns each socket. The functions
// block, exit the process on failure, and may be called only by the load driver's one thread.
#pragma once

#include <cstdint>

#include "base/fd.h"

namespace muster::bench {

// Returns a connected, non-blocking socket.
Fd Dial(uint16_t port);

// Like Dial(), but moves to a new source address in 127.0.0.0/8 after every 256 connections. A
// store limits how many connections of one host may be logging in at once, and real nodes do not
// share an address.
Fd DialFromManyHosts(uint16_t port);

}  // namespace muster::bench
