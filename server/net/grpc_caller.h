// Works out who is behind a gRPC call, and records that its connection has authenticated.
//
// Each call holds a GrpcCaller, and the CallDispatcher owns the GrpcCallerTracker. Only the event
// loop's callbacks may call them.
#pragma once

#include <map>
#include <string>

#include "server/net/access_control.h"
#include "server/net/unauthenticated_connections.h"

namespace grpc {
class ServerContext;
}

namespace muster::net {

// What a call's connection and metadata say about its caller.
struct GrpcCaller {
  static GrpcCaller Of(const grpc::ServerContext& context, const AccessControl& access);

  SocketAddress address;
  bool encrypted = false;
  std::string authorization;
  // Whether it asks for a challenge, as `Login` in store.proto describes.
  bool logs_in = false;
};

class GrpcCallerTracker {
 public:
  GrpcCallerTracker(AccessControl& access, UnauthenticatedConnections& unauthenticated,
                    OnRefusal on_refusal)
      : access_(access), unauthenticated_(unauthenticated), on_refusal_(std::move(on_refusal)) {}

  AccessControl& access() const { return access_; }
  void LogRefusal(const GrpcCaller& caller, const absl::Status& refusal) const {
    on_refusal_(caller.address.ip, refusal);
  }
  // Stops counting the caller's connection as unauthenticated. Returns its origin, as
  // AccessControl::OriginOf() defines it.
  std::string Admit(const GrpcCaller& caller);

 private:
  AccessControl& access_;
  UnauthenticatedConnections& unauthenticated_;
  OnRefusal on_refusal_;
  // The origins of connections from this host. They are kept for later calls, because a
  // connection's descriptor is known only at its first. The number of local ports bounds the size.
  std::map<SocketAddress, std::string> local_origins_;
};

}  // namespace muster::net
