#include "server/net/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/this_host.h"

namespace muster::net {
namespace {

bool Covers(const std::vector<Subnet>& subnets, const Ip& ip) {
  return std::any_of(subnets.begin(), subnets.end(),
                     [&ip](const Subnet& subnet) { return subnet.Contains(ip); });
}

Error Denial(std::string headline) {
  return {absl::StatusCode::kPermissionDenied, std::move(headline)};
}

Error Stranger(const Ip& peer) {
  return Denial("the store does not admit callers from " + peer.ToString())
      .Hint(absl::StrCat("start the store with `--allow ", peer.ToString(),
                         "`, or with a range that covers all your nodes"));
}

// A browser sends "Basic", with the token as its password.
std::string TokenIn(absl::string_view authorization) {
  const std::pair<absl::string_view, absl::string_view> words =
      absl::StrSplit(authorization, absl::MaxSplits(' ', 1));
  const absl::string_view credentials = absl::StripAsciiWhitespace(words.second);
  if (absl::EqualsIgnoreCase(words.first, "Bearer")) return std::string(credentials);
  std::string pair;
  if (!absl::EqualsIgnoreCase(words.first, "Basic") || !absl::Base64Unescape(credentials, &pair)) {
    return "";
  }
  return pair.substr(pair.find(':') + 1);
}

}  // namespace

const std::vector<Subnet>& PrivateSubnets() {
  static const auto& subnets =
      *new std::vector<Subnet>{*Subnet::Parse("10.0.0.0/8"), *Subnet::Parse("172.16.0.0/12"),
                               *Subnet::Parse("192.168.0.0/16"), *Subnet::Parse("100.64.0.0/10"),
                               *Subnet::Parse("fc00::/7")};
  return subnets;
}

Access::Access(const Rules& rules)
    : named_(rules.allow.value_or(std::vector<Subnet>())),
      near_(rules.allow.value_or(PrivateSubnets())),
      tls_(rules.tls),
      client_certificates_(rules.client_certificates) {
  for (const Interface& interface : Interfaces()) own_.push_back(interface.ip);
  near_.insert(near_.end(), rules.neighbours.begin(), rules.neighbours.end());
  if (!rules.token.empty()) token_digest_ = DigestOf(rules.token);
}

Access::Digest Access::DigestOf(absl::string_view token) {
  Digest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

bool Access::IsThisHost(const Ip& peer) const {
  return peer.is_loopback() || std::find(own_.begin(), own_.end(), peer) != own_.end();
}

bool Access::IsNear(const Ip& peer) const { return IsThisHost(peer) || Covers(near_, peer); }

absl::Status Access::CheckToken(absl::string_view authorization) const {
  if (!token_digest_) return absl::OkStatus();
  if (CRYPTO_memcmp(DigestOf(TokenIn(authorization)).data(), token_digest_->data(),
                    token_digest_->size()) == 0) {
    return absl::OkStatus();
  }
  return Denial(authorization.empty() ? "the store needs a token, and none was given"
                                      : "the token that was given is not the store's")
      .Hint("pass the store's token with --token-file or MUSTER_TOKEN");
}

absl::Status Access::CheckGrpc(const Ip& peer, bool encrypted,
                               absl::string_view authorization) const {
  if (tls_ && !encrypted) {
    return Denial("the store speaks TLS, and this client does not")
        .Hint(absl::StrCat("name the store's certificate authority with --tls-ca or MUSTER_TLS_CA",
                           client_certificates_ ? ", and give --tls-cert and --tls-key" : ""));
  }
  if (wants_proof()) return CheckToken(authorization);
  return IsNear(peer) ? absl::OkStatus() : Stranger(peer);
}

absl::Status Access::CheckHttp(const Ip& peer, absl::string_view authorization) const {
  if (has_token()) return CheckToken(authorization);
  const bool admitted = wants_proof() ? IsThisHost(peer) || Covers(named_, peer) : IsNear(peer);
  return admitted ? absl::OkStatus() : Stranger(peer);
}

absl::Status Access::CheckTorch(const Ip& peer) const {
  if (!wants_proof()) return IsNear(peer) ? absl::OkStatus() : Stranger(peer);
  if (Covers(named_, peer) || sessions_.contains(HostOf(peer))) return absl::OkStatus();
  return Denial("PyTorch's wire cannot prove who calls, and no muster client on that host has")
      .Hint(absl::StrCat("use `muster://` or `muster run`, or start the store with `--allow ",
                         peer.ToString(), "`"));
}

void Access::CountSession(const Ip& peer, int change) {
  if (wants_proof() && (sessions_[HostOf(peer)] += change) == 0) sessions_.erase(HostOf(peer));
}

}  // namespace muster::net
