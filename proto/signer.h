// Signs and verifies the messages of one session stream. `Login` in store.proto gives the steps.
//
// A signature covers the message's direction and its place in the stream. So someone who listens
// in, but lacks the token, can neither replay a stream nor add to one that they relay.
//
// An encoded message is a head, a body and a trailer. A reply's head is its `id` field, and a
// request has no head. The trailer is the `signature` field.
//
// Each end of a stream owns one Signer, which is not thread-safe.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/crypto.h"
#include "base/token.h"

namespace grpc {
class ByteBuffer;
}

namespace muster {
namespace v1 {
class Commit;
}

inline constexpr const char* kLoginMetadata = "muster-login";
inline constexpr const char* kChallengeMetadata = "muster-challenge";
inline constexpr size_t kNonceDigits = 32;

// Returns what stands for `body` in its signature. For a large body that is a digest, so that a
// reply which goes to thousands of clients is read only once.
absl::StatusOr<std::string> Fingerprint(Pieces body);

// Returns the encoded fields that differ between the recipients of one reply. `commit` may be null.
std::string ReplyHead(uint64_t id, const v1::Commit* commit);
std::string ReplyHead(const v1::Reply& reply);

class Signer {
 public:
  enum class Side { kClient, kStore };

  Signer(Side side, const Token& token, absl::string_view challenge, absl::string_view nonce);

  // Returns the trailer of this side's next message.
  absl::StatusOr<std::string> Sign(absl::string_view head, absl::string_view fingerprint);
  absl::StatusOr<std::string> SignBody(absl::string_view head, absl::string_view body);
  // Returns whether `message` is the other side's next message. Its head has `head_bytes` bytes.
  bool Verify(const grpc::ByteBuffer& message, size_t head_bytes);

 private:
  absl::StatusOr<std::string> Trailer(Side sender, uint64_t number, absl::string_view head,
                                      absl::string_view fingerprint);

  Side side_;
  Hmac hmac_;
  // The challenge and the nonce.
  std::string stream_;
  uint64_t signed_ = 0;
  uint64_t verified_ = 0;
};

}  // namespace muster
