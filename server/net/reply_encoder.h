// Turns the core's replies into gRPC's messages. A large reply that goes to many clients is encoded
// and digested only once. Belongs to the loop's thread.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/slice.h>

#include <cstdint>
#include <optional>
#include <string>

#include "base/system/event_loop.h"
#include "proto/signer.h"
#include "server/core/common/commands.h"

namespace muster::net {

class ReplyEncoder {
 public:
  explicit ReplyEncoder(EventLoop& loop);

  // `signer` may be null. Returns nullopt if signing fails.
  std::optional<grpc::ByteBuffer> Encode(uint64_t request_id, const core::SharedReply& reply,
                                         Signer* signer);

 private:
  // The latest large reply and its encoding, kept for a moment.
  core::SharedReply encoded_reply_;
  grpc::Slice encoding_;
  // Empty until that reply is first signed.
  std::string fingerprint_;
  Alarm drop_encoding_;
};

}  // namespace muster::net
