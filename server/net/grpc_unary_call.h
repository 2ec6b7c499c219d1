// Serves unary gRPC calls: one request and one reply, with no session. Plain gRPC clients such as
// grpcurl use these.
//
// Each call owns itself (see grpc_call.h). Only the event loop's callbacks may call this once the
// loop runs.
#pragma once

#include "server/net/grpc_call_dispatcher.h"

namespace muster::net {

// Creates an object that waits for the next call of `method`, and serves it.
void AwaitUnaryCall(CallDispatcher& dispatcher, int method);

}  // namespace muster::net
