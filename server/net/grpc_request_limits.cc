#include "server/net/grpc_request_limits.h"

#include <grpcpp/impl/codegen/proto_utils.h>

#include "base/byte_size.h"
#include "base/limits.h"

namespace muster::net {

ItemCheck CheckItemCounts(grpc::ByteBuffer& bytes, const google::protobuf::Descriptor& type) {
  const size_t size = bytes.Length();
  if (size <= kSmallBytes || size > kRequestBytesMax) return {};
  grpc::ProtoBufferReader reader(&bytes);
  return muster::CheckItemCounts(reader, static_cast<int>(size), type);
}

grpc::Status DecodeSmallRequest(grpc::ByteBuffer bytes, google::protobuf::Message& request) {
  if (bytes.Length() > kSmallBytes) {
    return {grpc::StatusCode::RESOURCE_EXHAUSTED,
            "the request is over the limit of " + FormatBytes(kSmallBytes)};
  }
  grpc::ProtoBufferReader reader(&bytes);
  if (reader.status().ok() && request.ParseFromZeroCopyStream(&reader)) return grpc::Status::OK;
  return {grpc::StatusCode::INVALID_ARGUMENT, "the request is not a valid message"};
}

}  // namespace muster::net
