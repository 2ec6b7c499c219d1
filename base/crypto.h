// SHA-256 and HMAC-SHA-256. They come from OpenSSL, but do not depend on the system's OpenSSL
// configuration. A failure is returned as an error, so that no caller can mistake a missing digest
// for a match.
//
// Any thread may call these functions. An Hmac is a value that its caller owns.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace muster {

// Several strings that are treated as their concatenation, without being copied.
using Pieces = absl::Span<const absl::string_view>;

// Returns the 32-byte digest of `text`.
absl::StatusOr<std::string> Sha256(Pieces text);

// Signs any number of texts with one key. It is thread-safe. Copies share their state, so that it
// stays in the CPU's cache when thousands of sessions have the same key.
class Hmac {
 public:
  explicit Hmac(std::string key);

  const std::string& key() const;
  // Returns the 32-byte HMAC of `text`.
  absl::StatusOr<std::string> Sign(Pieces text) const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

// Returns whether `a` equals `b`. The time that it takes does not reveal where they differ.
bool SameSecret(absl::string_view a, absl::string_view b);

}  // namespace muster
