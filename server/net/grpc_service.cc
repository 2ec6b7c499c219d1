#include "server/net/grpc_service.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace muster::net {

RawService::RawService() {
  const google::protobuf::Descriptor& request = *v1::Request::descriptor();
  const google::protobuf::ServiceDescriptor& service = *request.file()->service(0);
  for (int i = 0; i < service.method_count(); ++i) {
    const google::protobuf::MethodDescriptor& method = *service.method(i);
    std::string field(method.name());
    field[0] = absl::ascii_tolower(static_cast<unsigned char>(field[0]));
    methods_.push_back({absl::StrCat("/", service.full_name(), "/", method.name()),
                        request.FindFieldByCamelcaseName(field)});
  }
  // gRPC keeps pointers to the paths, so `methods_` must not grow after this.
  for (int i = 0; const Method& method : methods_) {
    using grpc::internal::RpcMethod;
    AddMethod(new grpc::internal::RpcServiceMethod(
        method.path.c_str(),
        method.op != nullptr ? RpcMethod::NORMAL_RPC : RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRaw(i++);
  }
}

}  // namespace muster::net
