// Keeps call objects ready for incoming gRPC calls of every method, and holds the state that all
// calls share.
//
// The GrpcServer owns the CallDispatcher, which must outlive every call. Only the event loop's
// callbacks may call it once the loop runs.
#pragma once

#include <grpcpp/grpcpp.h>

#include <cstdint>
#include <functional>
#include <map>

#include "server/net/grpc_caller.h"
#include "server/net/grpc_pacing.h"
#include "server/net/grpc_poller.h"
#include "server/net/grpc_reply_encoder.h"
#include "server/net/grpc_service.h"
#include "server/runtime/engine.h"

namespace muster::net {

class CallDispatcher {
 public:
  CallDispatcher(EventLoop& loop, runtime::Engine& engine, GrpcCallerTracker callers,
                 RawService& service, grpc::ServerCompletionQueue& queue, GrpcPoller& poller);

  // Starts waiting for calls of every method.
  void Start();
  // Refuses further calls, and runs `on_drained` once no call object is left. That happens only
  // after gRPC's server has been shut down, which cancels those that still wait for a call.
  void Stop(std::function<void()> on_drained);

 private:
  friend class GrpcCall;
  friend class UnaryCall;
  friend class SessionCall;

  // Creates one call object, which waits for the next call of `method`.
  void AwaitCall(int method);

  EventLoop& loop_;
  runtime::Engine& engine_;
  GrpcCallerTracker callers_;
  RawService& service_;
  grpc::ServerCompletionQueue& queue_;
  GrpcPoller& poller_;
  // The number of call objects, including those that still wait for a call.
  size_t calls_ = 0;
  std::map<SocketAddress, uint64_t> calls_by_connection_;
  // Set by Stop(), so it also says that the store is shutting down.
  std::function<void()> on_drained_;
  WritePacer pacer_;
  ReadDelays read_delays_;
  ReplyEncoder encoder_;
};

}  // namespace muster::net
