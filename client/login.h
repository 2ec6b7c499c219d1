// A client's side of logging in: which token it shows, and which stores it will use.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/token_file.h"
#include "client/stream.h"
#include "muster/types.h"

namespace muster {

// Not thread-safe.
class Login {
 public:
  // Fails if the token is malformed, or if others can read the user's token file.
  static absl::StatusOr<Login> Create(const ClientOptions& options);

  const FoundToken& found() const { return found_; }
  // The token with which the client last got in, or that the store gave it as a member.
  const std::optional<Token>& accepted() const { return accepted_; }

  // Fills in `login`, and has `stream` sign if there is a token.
  absl::Status Begin(Stream& stream, const std::string& challenge, v1::Login& login);
  // Call when the store has said hello. Fails if it had to prove itself and did not.
  absl::Status Finish(const Stream& stream, bool has_tls, const std::string& address);
  // Adds where the token came from to the store's refusal.
  absl::Status Explain(const absl::Status& refusal) const;
  void TakeMemberToken(const std::string& text);

 private:
  Login(FoundToken found, bool may_apply) : found_(std::move(found)), may_apply_(may_apply) {}

  FoundToken found_;
  bool may_apply_;
  std::optional<Token> accepted_;
};

}  // namespace muster
