// Redirects the lines that the gRPC library logs into base/log_queue.h. gRPC itself would write
// them from the threads that serve its sockets, so a blocked stderr would stop every connection.
//
// The setting holds for the whole process. gRPC may then log from any thread.
#pragma once

#include <functional>
#include <string>

namespace muster {

// Call this before gRPC starts. `format` turns a message into a line of the log, and a later call
// replaces it. Any client can make gRPC log a line, for example by failing a TLS handshake, so only
// a few lines a minute are kept unless GRPC_VERBOSITY is set.
void RouteGrpcLog(std::function<std::string(std::string text)> format);

}  // namespace muster
