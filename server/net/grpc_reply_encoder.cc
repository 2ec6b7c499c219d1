#include "server/net/grpc_reply_encoder.h"

#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"

namespace muster::net {
namespace {

// Smaller replies are cheaper to encode again than to share.
constexpr size_t kSharedReplyBytes = 512;
constexpr absl::Duration kEncodingLifetime = absl::Seconds(1);

}  // namespace

ReplyEncoder::ReplyEncoder(EventLoop& loop)
    : drop_encoding_(loop, [this] {
        encoded_reply_.reset();
        encoding_ = {};
      }) {}

std::optional<grpc::ByteBuffer> ReplyEncoder::Encode(uint64_t request_id, const v1::Commit* commit,
                                                     const core::SharedReply& reply,
                                                     Signer* signer) {
  // Protobuf merges two encoded messages that follow each other, so each recipient's id can be
  // encoded separately and put in front of the shared body.
  const std::string head = ReplyHead(request_id, commit);
  if (reply != encoded_reply_) {
    const size_t size = reply->ByteSizeLong();
    if (size < kSharedReplyBytes) {
      const std::string body = reply->SerializeAsString();
      const absl::StatusOr<std::string> trailer =
          signer != nullptr ? signer->SignBody(head, body) : std::string();
      if (!trailer.ok()) return std::nullopt;
      const grpc::Slice whole(absl::StrCat(head, body, *trailer));
      return grpc::ByteBuffer(&whole, 1);
    }
    grpc_slice body = grpc_slice_malloc(size);
    std::ignore = reply->SerializeWithCachedSizesToArray(GRPC_SLICE_START_PTR(body));
    encoding_ = grpc::Slice(body, grpc::Slice::STEAL_REF);
    encoded_reply_ = reply;
    fingerprint_.clear();
    drop_encoding_.Set(kEncodingLifetime);
  }
  std::vector<grpc::Slice> slices = {grpc::Slice(head), encoding_};
  if (signer != nullptr) {
    if (fingerprint_.empty()) {
      const absl::string_view body(reinterpret_cast<const char*>(encoding_.begin()),
                                   encoding_.size());
      fingerprint_ = Fingerprint({body}).value_or("");
    }
    const absl::StatusOr<std::string> trailer = signer->Sign(head, fingerprint_);
    if (fingerprint_.empty() || !trailer.ok()) return std::nullopt;
    slices.emplace_back(*trailer);
  }
  return grpc::ByteBuffer(slices.data(), slices.size());
}

}  // namespace muster::net
