// The client's side of logging in to a store: which token it proves that it has, and whether it
// trusts the store in return. `Login` in store.proto describes the exchange.
//
// A Session owns one TokenLogin. It is not thread-safe, so the Session calls it under its mutex.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/token_file.h"
#include "client/grpc_stream.h"
#include "muster/types.h"

namespace muster {

// Not thread-safe.
class TokenLogin {
 public:
  // Finds the client's token. Fails if that is malformed, or if other users have access to the
  // user's token file.
  static absl::StatusOr<TokenLogin> Create(const ClientOptions& options);

  const FoundToken& found() const { return found_; }
  // Returns the token that the store last accepted, or the one that it issued to this member.
  const std::optional<Token>& accepted() const { return accepted_; }

  // Fills in the hello's `login`. If there is a token, it also makes `stream` sign with it.
  absl::Status Begin(Stream& stream, const std::string& challenge, v1::Login& login);
  // Call this when the store has answered the hello. It fails if this client has a token and the
  // store did not prove that it has the same, unless TLS is on or the client is an applicant.
  absl::Status Finish(const Stream& stream, bool has_tls, const std::string& address);
  // Returns `refusal`, with a note on where the token was looked for if it is kPermissionDenied.
  absl::Status AddTokenSource(const absl::Status& refusal) const;
  // Uses the token `text`, which the store issued with a membership, from now on. A malformed token
  // is ignored.
  void AdoptMemberToken(const std::string& text);

 private:
  TokenLogin(FoundToken found, bool may_apply) : found_(std::move(found)), may_apply_(may_apply) {}

  FoundToken found_;
  bool may_apply_;
  std::optional<Token> accepted_;
};

}  // namespace muster
