// What gRPC's calls need in order to decide who calls and what that caller may do. Belongs to the
// loop's thread.
#pragma once

#include <map>
#include <string>

#include "server/net/access.h"
#include "server/net/strangers.h"

namespace grpc {
class ServerContext;
}

namespace muster::net {

// The other end of a call, as its connection and its metadata show it.
struct GrpcCaller {
  static GrpcCaller Of(const grpc::ServerContext& context, const Access& access);

  SocketAddress address;
  bool encrypted = false;
  std::string authorization;
  // It wants a challenge, as `Login` in store.proto describes.
  bool logs_in = false;
};

class GrpcCallers {
 public:
  GrpcCallers(Access& access, Strangers& strangers, OnStranger on_stranger)
      : access_(access), strangers_(strangers), on_stranger_(std::move(on_stranger)) {}

  Access& access() const { return access_; }
  void LogRefusal(const GrpcCaller& caller, const absl::Status& refusal) const {
    on_stranger_(caller.address.ip, refusal);
  }
  // The caller's connection stops counting as a stranger's. Returns its Access::OriginOf().
  std::string Admit(const GrpcCaller& caller);

 private:
  Access& access_;
  Strangers& strangers_;
  OnStranger on_stranger_;
  // Of the connections from this host, for their later calls. Its ports bound the size.
  std::map<SocketAddress, std::string> local_origins_;
};

}  // namespace muster::net
