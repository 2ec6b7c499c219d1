// The life of one gRPC call, unary or session, from the moment that it is listened for.
//
// Completions arrive on gRPC's queue and run on the event loop. A call deletes itself when its last
// operation has completed.
#pragma once

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/service_type.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "server/net/grpc_callers.h"
#include "server/net/postponed.h"
#include "server/net/reply_encoder.h"
#include "server/runtime/engine.h"

namespace muster::net {

// store.proto's service with messages left as bytes, so that one result can be encoded once for
// thousands of callers. Its methods come from the descriptor, so none can be forgotten.
class RawService : public grpc::Service {
 public:
  struct Method {
    std::string path;
    // The field of Request that carries the same message. Null for the session.
    const google::protobuf::FieldDescriptor* op;
  };

  RawService();

  const std::vector<Method>& methods() const { return methods_; }

  using grpc::Service::RequestAsyncBidiStreaming;
  using grpc::Service::RequestAsyncUnary;

 private:
  std::vector<Method> methods_;
};

// What all calls share.
class CallHub {
 public:
  CallHub(EventLoop& loop, Engine& engine, GrpcCallers callers, RawService& service,
          grpc::ServerCompletionQueue& queue);

  // Starts listening for every method.
  void Start();
  // Takes no more calls. `drained` runs once none is left, which needs the server to shut down.
  void Stop(std::function<void()> drained);

 private:
  friend class GrpcCall;
  friend class UnaryCall;
  friend class SessionCall;

  void Listen(int method);

  Engine& engine_;
  GrpcCallers callers_;
  RawService& service_;
  grpc::ServerCompletionQueue& queue_;
  size_t calls_ = 0;
  std::map<SocketAddress, uint64_t> calls_by_connection_;
  std::function<void()> drained_;
  WritePacer pacer_;
  ReadDelays read_delays_;
  ReplyEncoder encoder_;
};

}  // namespace muster::net
