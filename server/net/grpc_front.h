// The gRPC server, fed with sockets by the Listener. It also serves health checks and reflection.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "base/system/event_loop.h"
#include "server/net/grpc_callers.h"
#include "server/net/server_tls.h"
#include "server/runtime/engine.h"

namespace muster::net {

class GrpcFront {
 public:
  // Call before the loop runs.
  static absl::StatusOr<std::unique_ptr<GrpcFront>> Start(EventLoop& loop, Engine& engine,
                                                          GrpcCallers callers,
                                                          const std::optional<ServerTls>& tls);
  virtual ~GrpcFront() = default;

  // On the loop's thread. `encrypted` needs a front that was started with TLS.
  virtual void Adopt(Fd socket, bool encrypted) = 0;
  // From another thread, while the loop still runs, after the last Adopt(). Replies that are on
  // their way get a moment to leave. Must be called before destruction.
  virtual void Stop() = 0;
};

}  // namespace muster::net
