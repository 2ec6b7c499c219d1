// The gRPC server, fed with sockets by the Listener. It also serves health checks and reflection.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "base/event_loop.h"
#include "base/fd.h"
#include "server/net/access.h"
#include "server/net/engine.h"
#include "server/net/tls_pems.h"

namespace muster::net {

class GrpcFront {
 public:
  // Call before the loop runs.
  static absl::StatusOr<std::unique_ptr<GrpcFront>> Start(EventLoop& loop, Engine& engine,
                                                          Access& access,
                                                          const std::optional<TlsPems>& tls,
                                                          OnStranger on_stranger);
  virtual ~GrpcFront() = default;

  // On the loop's thread. `encrypted` needs a front that was started with TLS.
  virtual void Adopt(Fd socket, bool encrypted) = 0;
  // From another thread, while the loop still runs, after the last Adopt(). Replies that are on
  // their way get a moment to leave. Must be called before destruction.
  virtual void Stop() = 0;
};

}  // namespace muster::net
