// Implements gRPC's reflection protocol, through which tools such as `grpcurl` learn the store's
// methods. Callers need no token. gRPC's own service is not used, because it decodes a request of
// any size, and gRPC has no limit on size for one service alone.
//
// The GrpcServer owns the ReflectionService. Its calls run on gRPC's threads, and read no state.
#pragma once

#include <grpcpp/impl/service_type.h>

namespace muster::net {

class ReflectionService final : public grpc::Service {
 public:
  ReflectionService();
};

}  // namespace muster::net
