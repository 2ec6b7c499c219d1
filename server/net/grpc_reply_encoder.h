// Encodes the core's replies as gRPC messages, and signs them. A large reply that goes to many
// clients is encoded and hashed only once.
//
// The CallDispatcher owns the ReplyEncoder. Only the event loop's callbacks may call it.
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

  // Returns the bytes of `reply` with `request_id` as its id and with `commit`, and signed.
  // `commit` and `signer` may be null. Returns nullopt if signing fails.
  std::optional<grpc::ByteBuffer> Encode(uint64_t request_id, const v1::Commit* commit,
                                         const core::SharedReply& reply, Signer* signer);
  // Returns the size of `reply` without its id and signature.
  size_t SizeOf(const core::SharedReply& reply) const {
    return reply == encoded_reply_ ? encoding_.size() : reply->ByteSizeLong();
  }

 private:
  // The latest large reply and its encoding, which are kept briefly for its other recipients.
  core::SharedReply encoded_reply_;
  grpc::Slice encoding_;
  // The Fingerprint() of `encoding_`. It is empty until that reply is first signed.
  std::string fingerprint_;
  Alarm drop_encoding_;
};

}  // namespace muster::net
