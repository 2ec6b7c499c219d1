// The gRPC server, fed with sockets by the Listener. It also serves health checks and reflection.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "base/event_loop.h"
#include "base/fd.h"
#include "server/net/access.h"
#include "server/net/engine.h"

namespace muster::net {

class GrpcFront {
 public:
  // Call before the loop runs.
  static absl::StatusOr<std::unique_ptr<GrpcFront>> Start(EventLoop& loop, Engine& engine,
                                                          const Access& access);
  virtual ~GrpcFront() = default;

  // On the loop's thread.
  virtual void Adopt(Fd socket) = 0;
  // From another thread, while the loop still runs, after the last Adopt(). Replies that are on
  // their way get a moment to leave. Must be called before destruction.
  virtual void Stop() = 0;
};

}  // namespace muster::net
