// Sends the lines that the gRPC library logs to a store's own log.
#pragma once

#include "server/log.h"

namespace muster {

// Call once, before gRPC starts. Any caller can cause such a line, as by a failed TLS handshake, so
// only a few in each minute are kept, unless GRPC_VERBOSITY is set.
void RouteGrpcLog(LogFormat format);

}  // namespace muster
