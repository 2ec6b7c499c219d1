#include "proto/signer.h"

#include <grpcpp/support/byte_buffer.h>

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "muster/v1/store.pb.h"

namespace muster {
namespace {

constexpr size_t kDigestedBodyBytes = 512;
constexpr size_t kSignatureBytes = 16;
// Protobuf's tag of field 8, which is `signature` in requests and replies, and that field's length.
constexpr absl::string_view kTrailerStart = "\x42\x10";
static_assert(v1::Request::kSignatureFieldNumber == 8 && v1::Reply::kSignatureFieldNumber == 8);

// The bytes of `slices` from `begin` up to `end`.
std::vector<absl::string_view> Range(const std::vector<grpc::Slice>& slices, size_t begin,
                                     size_t end) {
  std::vector<absl::string_view> pieces;
  for (size_t start = 0; const grpc::Slice& slice : slices) {
    const size_t from = std::max(begin, start);
    const size_t to = std::min(end, start + slice.size());
    if (from < to) {
      pieces.emplace_back(reinterpret_cast<const char*>(slice.begin()) + (from - start), to - from);
    }
    start += slice.size();
  }
  return pieces;
}

std::string Joined(std::string start, Pieces pieces) {
  for (const absl::string_view piece : pieces) absl::StrAppend(&start, piece);
  return start;
}

}  // namespace

absl::StatusOr<std::string> Fingerprint(Pieces body) {
  size_t size = 0;
  for (const absl::string_view piece : body) size += piece.size();
  if (size < kDigestedBodyBytes) return Joined("=", body);
  MUSTER_ASSIGN_OR_RETURN(const std::string digest, Sha256(body));
  return "#" + digest;
}

std::string ReplyHead(uint64_t id, const v1::Commit* commit) {
  v1::Reply head;
  head.set_id(id);
  if (commit != nullptr) *head.mutable_commit() = *commit;
  return head.SerializeAsString();
}

std::string ReplyHead(const v1::Reply& reply) {
  return ReplyHead(reply.id(), reply.has_commit() ? &reply.commit() : nullptr);
}

Signer::Signer(Side side, const Token& token, absl::string_view challenge, absl::string_view nonce)
    : side_(side),
      hmac_(token.hmac()),
      stream_(
          absl::StrCat("stream\n", challenge.size(), " ", nonce.size(), " ", challenge, nonce)) {}

absl::StatusOr<std::string> Signer::Trailer(Side sender, uint64_t number, absl::string_view head,
                                            absl::string_view fingerprint) {
  const std::string text = absl::StrCat(stream_, sender == Side::kClient ? "c" : "s", number, " ",
                                        head.size(), " ", head, fingerprint);
  MUSTER_ASSIGN_OR_RETURN(const std::string digest, hmac_.Sign({text}));
  return absl::StrCat(kTrailerStart, absl::string_view(digest).substr(0, kSignatureBytes));
}

absl::StatusOr<std::string> Signer::Sign(absl::string_view head, absl::string_view fingerprint) {
  return Trailer(side_, ++signed_, head, fingerprint);
}

absl::StatusOr<std::string> Signer::SignBody(absl::string_view head, absl::string_view body) {
  MUSTER_ASSIGN_OR_RETURN(const std::string fingerprint, Fingerprint({body}));
  return Sign(head, fingerprint);
}

bool Signer::Verify(const grpc::ByteBuffer& message, size_t head_bytes) {
  constexpr size_t kTrailerBytes = kTrailerStart.size() + kSignatureBytes;
  const size_t size = message.Length();
  std::vector<grpc::Slice> slices;
  if (size < head_bytes + kTrailerBytes || !message.Dump(&slices).ok()) return false;
  const size_t body_end = size - kTrailerBytes;
  const absl::StatusOr<std::string> fingerprint = Fingerprint(Range(slices, head_bytes, body_end));
  if (!fingerprint.ok()) return false;
  const absl::StatusOr<std::string> expected =
      Trailer(side_ == Side::kClient ? Side::kStore : Side::kClient, ++verified_,
              Joined("", Range(slices, 0, head_bytes)), *fingerprint);
  return expected.ok() && SameSecret(*expected, Joined("", Range(slices, body_end, size)));
}

}  // namespace muster
