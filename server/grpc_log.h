// Redirects the lines that the gRPC library logs into the store's own log (log.h).
//
// The setting holds for the whole process. gRPC may then log from any thread.
#pragma once

#include "server/log.h"

namespace muster {

// Call this once, before gRPC starts. Any client can make gRPC log a line, for example by failing a
// TLS handshake, so only a few lines a minute are kept unless GRPC_VERBOSITY is set.
void RouteGrpcLog(LogFormat format);

}  // namespace muster
