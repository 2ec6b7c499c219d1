// Declares the methods of store.proto to gRPC, with requests and replies left as bytes. That lets
// one reply be encoded once and sent to thousands of callers. The methods are read from the proto's
// descriptor, so none can be forgotten.
//
// The GrpcServer owns the RawService. Its list of methods never changes, so any thread may read it.
#pragma once

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/service_type.h>

#include <string>
#include <vector>

#include "muster/v1/store.pb.h"

namespace muster::net {

class RawService : public grpc::Service {
 public:
  struct Method {
    std::string path;
    // The field of v1::Request that has this method's request type. Null for the session stream.
    const google::protobuf::FieldDescriptor* op;
  };

  RawService();

  const std::vector<Method>& methods() const { return methods_; }

  using grpc::Service::RequestAsyncBidiStreaming;
  using grpc::Service::RequestAsyncUnary;

 private:
  std::vector<Method> methods_;
};

}  // namespace muster::net
