// Serves the gRPC stream of a session, which muster's own clients use: the login, signed requests
// and replies, and back-pressure on a client that does not read.
//
// Each call owns itself (see grpc_call.h). Only the event loop's callbacks may call this once the
// loop runs.
#pragma once

#include "server/net/grpc_call_dispatcher.h"

namespace muster::net {

// Creates an object that waits for the next stream of `method`, and serves it.
void AwaitSessionCall(CallDispatcher& dispatcher, int method);

}  // namespace muster::net
