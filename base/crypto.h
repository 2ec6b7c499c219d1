// SHA-256 and HMAC-SHA-256, from OpenSSL. They do not depend on the system's OpenSSL configuration.
// Every failure is returned, so that no caller can take a missing digest for a match.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace muster {

// A text that is not in one place in memory.
using Pieces = absl::Span<const absl::string_view>;

// Returns 32 bytes.
absl::StatusOr<std::string> Sha256(Pieces text);

// Signs any number of texts with one key. It is thread-safe. Copies share their state, so that it
// stays in the CPU's cache when thousands of sessions have the same key.
class Hmac {
 public:
  explicit Hmac(std::string key);

  const std::string& key() const;
  // Returns 32 bytes.
  absl::StatusOr<std::string> Sign(Pieces text) const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

// The time that it takes does not depend on where the two differ.
bool SameSecret(absl::string_view a, absl::string_view b);

}  // namespace muster
