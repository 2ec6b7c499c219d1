// Signs and verifies the messages of one session stream. `Login` in store.proto gives the steps.
//
// A signature covers the message's direction and its place in the stream, so a listener that lacks
// the token can neither replay a stream nor add to one that it relays.
//
// An encoded message is a head, a body and a trailer. A reply's head is its `id` field, and a
// request has none. The trailer is the `signature` field. Not thread-safe.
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

inline constexpr const char* kLoginMetadata = "muster-login";
inline constexpr const char* kChallengeMetadata = "muster-challenge";
inline constexpr size_t kNonceDigits = 32;

// Stands for a body in its signature. That of a large body is a digest, so a reply that goes to
// thousands of clients is read only once.
absl::StatusOr<std::string> Fingerprint(Pieces body);

std::string ReplyHead(uint64_t id);

class Signer {
 public:
  enum class Side { kClient, kStore };

  Signer(Side side, const Token& token, absl::string_view challenge, absl::string_view nonce);

  // Returns the trailer of this side's next message.
  absl::StatusOr<std::string> Sign(absl::string_view head, absl::string_view fingerprint);
  absl::StatusOr<std::string> SignBody(absl::string_view head, absl::string_view body);
  // Whether `message`, whose head has that many bytes, is the other side's next one.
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
