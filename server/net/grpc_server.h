// Configures and runs the gRPC server, which also answers health checks and reflection. It has no
// port of its own, and is handed sockets that a Listener has accepted.
//
// The ConnectionRouter owns the GrpcServer. It polls gRPC's completion queue on a thread of its
// own, and runs each completion as a callback of the event loop. Each method says who may call it.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "base/system/event_loop.h"
#include "server/net/grpc_caller.h"
#include "server/net/server_certificate.h"
#include "server/runtime/engine.h"

namespace muster::net {

class GrpcServer {
 public:
  // Call this before the loop runs.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(
      EventLoop& loop, runtime::Engine& engine, GrpcCallerTracker callers,
      const std::optional<ServerCertificate>& tls);
  virtual ~GrpcServer() = default;

  // Hands a connection to gRPC. Call it from the event loop. `encrypted` may be set only if the
  // server was started with TLS.
  virtual void Adopt(Fd socket, bool encrypted) = 0;
  // Sets what health checks answer. Call it from the event loop, or before that runs.
  virtual void SetServing(bool serving) = 0;
  // Stops the server, after giving replies that are being sent a moment to leave. It must be called
  // before destruction: from another thread, while the loop still runs, and after the last Adopt().
  virtual void Stop() = 0;
};

}  // namespace muster::net
