#include "server/net/grpc_reflection.h"

#include <google/protobuf/descriptor.pb.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

#include <algorithm>
#include <vector>

#include "server/net/grpc_request_limits.h"
#include "server/net/reflection.pb.h"

namespace muster::net {
namespace {

namespace reflection = grpc::reflection::v1alpha;
using google::protobuf::FileDescriptor;

void AddFileAndImports(const FileDescriptor& file, reflection::FileDescriptorResponse& response) {
  std::vector<const FileDescriptor*> files = {&file};
  for (size_t next = 0; next < files.size(); ++next) {
    google::protobuf::FileDescriptorProto encoded;
    files[next]->CopyTo(&encoded);
    response.add_file_descriptor_proto(encoded.SerializeAsString());
    for (int i = 0; i < files[next]->dependency_count(); ++i) {
      const FileDescriptor* imported = files[next]->dependency(i);
      if (std::ranges::find(files, imported) == files.end()) files.push_back(imported);
    }
  }
}

reflection::ServerReflectionResponse Reflect(const reflection::ServerReflectionRequest& request) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  reflection::ServerReflectionResponse response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  const FileDescriptor* file = nullptr;
  if (request.has_file_by_filename()) file = pool.FindFileByName(request.file_by_filename());
  if (request.has_file_containing_symbol()) {
    file = pool.FindFileContainingSymbol(request.file_containing_symbol());
  }
  if (file != nullptr) {
    AddFileAndImports(*file, *response.mutable_file_descriptor_response());
  } else if (request.has_list_services()) {
    for (const char* name :
         {"muster.v1.Store", "grpc.health.v1.Health", "grpc.reflection.v1alpha.ServerReflection"}) {
      response.mutable_list_services_response()->add_service()->set_name(name);
    }
  } else if (const std::string& type = request.all_extension_numbers_of_type();
             pool.FindMessageTypeByName(type) != nullptr) {
    // None of the store's messages has extensions.
    response.mutable_all_extension_numbers_response()->set_base_type_name(type);
  } else {
    response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
    response.mutable_error_response()->set_error_message("not found");
  }
  return response;
}

grpc::Status ServeReflection(
    ReflectionService* /*service*/, grpc::ServerContext* /*context*/,
    grpc::ServerReaderWriter<reflection::ServerReflectionResponse, grpc::ByteBuffer>* stream) {
  for (grpc::ByteBuffer bytes; stream->Read(&bytes);) {
    reflection::ServerReflectionRequest request;
    if (grpc::Status decoded = DecodeSmallRequest(bytes, request); !decoded.ok()) return decoded;
    if (!stream->Write(Reflect(request))) break;
  }
  return grpc::Status::OK;
}

}  // namespace

ReflectionService::ReflectionService() {
  // The two versions of the protocol have the same messages.
  for (const char* path : {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
                           "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"}) {
    AddMethod(new grpc::internal::RpcServiceMethod(
        path, grpc::internal::RpcMethod::BIDI_STREAMING,
        new grpc::internal::BidiStreamingHandler<ReflectionService, grpc::ByteBuffer,
                                                 reflection::ServerReflectionResponse>(
            ServeReflection, this)));
  }
}

}  // namespace muster::net
