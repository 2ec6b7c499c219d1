// Checks on a gRPC message that are made before it is decoded, since decoding can take far more
// memory than the message. Any thread may call them.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include "proto/count_items.h"

namespace muster::net {

// Calls CheckItemCounts() on `bytes`, unless they are too few to reach a limit, or so many that
// DecodeRequest() refuses them unread.
ItemCheck CheckItemCounts(grpc::ByteBuffer& bytes, const google::protobuf::Descriptor& type);

// Decodes the request of a health check or of reflection. Those need no token, and have only a name
// to send, so a large one is refused.
grpc::Status DecodeSmallRequest(grpc::ByteBuffer bytes, google::protobuf::Message& request);

}  // namespace muster::net
