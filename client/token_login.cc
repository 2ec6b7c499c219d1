#include "client/token_login.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/random.h"

namespace muster {

absl::StatusOr<TokenLogin> TokenLogin::Create(const ClientOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(FoundToken found, FindToken(options.token, options.token_source));
  return TokenLogin(std::move(found), options.may_apply);
}

absl::Status TokenLogin::Begin(Stream& stream, const std::string& challenge, v1::Login& login) {
  // Look again, since a client may start before the store that creates the token file.
  if (!found_.token && !found_.given) {
    MUSTER_ASSIGN_OR_RETURN(found_, FindToken());
  }
  login.set_apply(may_apply_);
  if (!found_.token) return absl::OkStatus();
  login.set_nonce(RandomHex(kNonceDigits));
  login.set_token_job(found_.token->job());
  stream.SignWith(Signer(Signer::Side::kClient, *found_.token, challenge, login.nonce()));
  return absl::OkStatus();
}

absl::Status TokenLogin::Finish(const Stream& stream, bool has_tls, const std::string& address) {
  if (stream.is_signed()) {
    accepted_ = found_.token;
    return absl::OkStatus();
  }
  // Under TLS the store's certificate has proved who it is.
  if (!found_.token || may_apply_ || has_tls) return absl::OkStatus();
  return Error(absl::StatusCode::kPermissionDenied,
               absl::StrCat("the store at ", address, " does not have this client's token"))
      .Note("it would admit this client, but it may be someone else's, so it is not used")
      .Note("this client's token is from " + found_.source)
      .Hint(
          "check the address, and pass that store's token; to trust a store that admits you by "
          "--allow, set MUSTER_TOKEN=none");
}

absl::Status TokenLogin::AddTokenSource(const absl::Status& refusal) const {
  if (!absl::IsPermissionDenied(refusal)) return refusal;
  if (found_.token) return Error(refusal).Note("this client's token is from " + found_.source);
  return Error(refusal).Note(
      found_.given ? "" : "there is no token in MUSTER_TOKEN or " + found_.source);
}

void TokenLogin::AdoptMemberToken(const std::string& text) {
  absl::StatusOr<Token> token = Token::Parse(text, "");
  if (!token.ok()) return;
  accepted_ = *std::move(token);
  found_ = {accepted_, true, "the store, which gave it to this node"};
}

}  // namespace muster
