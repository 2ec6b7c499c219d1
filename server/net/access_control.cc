#include "server/net/access_control.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/crypto.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/network_interfaces.h"
#include "base/socket.h"
#include "base/this_host.h"

namespace muster::net {
namespace {

Error Denial(std::string headline) {
  return {absl::StatusCode::kPermissionDenied, std::move(headline)};
}

std::string OriginOfUser(uid_t user) { return absl::StrCat("uid ", user); }

// Returns the token in an Authorization header, or "". Programs send "Bearer TOKEN", and a browser
// sends "Basic" with the token as the password.
std::string TokenFromHeader(absl::string_view authorization) {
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

// Guards against DNS rebinding, in which a web page points a name of its own at this host and then
// reads what the browser fetches from it. That cannot be done with an IP address, "localhost" or
// this host's name, nor over TLS. A request without a Host header is not a browser's.
bool NamesThisHost(const HttpRequest& request) {
  if (request.host.empty() || request.encrypted) return true;
  const absl::StatusOr<Endpoint> named = Endpoint::Parse(request.host);
  return named.ok() &&
         (Ip::Parse(named->host) || absl::EqualsIgnoreCase(named->host, "localhost") ||
          absl::EqualsIgnoreCase(named->host, HostName()));
}

}  // namespace

AccessControl::AccessControl(Rules rules)
    : rules_(std::move(rules)), owner_origin_(OriginOfUser(geteuid())) {
  for (const Interface& interface : AllInterfaces()) own_addresses_.push_back(interface.ip);
}

bool AccessControl::IsThisHost(const Ip& peer) const {
  return peer.is_loopback() || std::ranges::find(own_addresses_, peer) != own_addresses_.end();
}

std::vector<Token> AccessControl::TokensFor(const std::string& job) const {
  std::vector<Token> tokens;
  if (job.size() > kNameBytesMax) return tokens;
  for (const Token& token : rules_.tokens) {
    if (absl::StatusOr<Token> derived = token.ForJob(job); derived.ok()) {
      tokens.push_back(*std::move(derived));
    }
  }
  return tokens;
}

std::optional<core::Rights> AccessControl::CheckToken(const std::string& text) const {
  const absl::StatusOr<Token> given = Token::Parse(text, "");
  if (!given.ok()) return std::nullopt;
  for (const Token& token : TokensFor(given->job())) {
    if (SameSecret(token.key(), given->key())) return core::Rights{token.job()};
  }
  return std::nullopt;
}

bool AccessControl::AdmitsWithoutToken(const Ip& peer, bool has_certificate) const {
  return !rules_.token_required && (has_certificate || AnyContains(rules_.allow, peer));
}

absl::Status AccessControl::Refusal(const Ip& peer, bool gave_token, bool asks_to_join) const {
  const bool hosted = !rules_.owner_job.empty();
  Error error = Denial(gave_token ? "the token that was given is not the store's"
                                  : "the store needs a token, and none was given");
  if (asks_to_join && rules_.may_apply && !rules_.token_required) {
    error.Note(absl::StrCat("without it, only this job's own or nearby hosts may ask to join, and ",
                            peer.ToString(), " is not one"));
  }
  if (rules_.token_required) {
    return error.Hint(
        "pass the token that the store was started with, with --token-file or MUSTER_TOKEN");
  }
  return error.Hint(absl::StrCat(
      "set MUSTER_TOKEN to what `muster token` prints for the store's owner on its host, or start ",
      hosted ? "the node that hosts it" : "the store", " with `--allow ", peer.ToString(), "`"));
}

absl::Status AccessControl::CheckEncrypted(bool encrypted) const {
  if (encrypted || !rules_.tls) return absl::OkStatus();
  return Denial("the store speaks TLS, and this client does not")
      .Hint(absl::StrCat("name the store's certificate authority with --tls-ca or MUSTER_TLS_CA",
                         rules_.client_certificates ? ", and give --tls-cert and --tls-key" : ""));
}

absl::StatusOr<core::Rights> AccessControl::CheckGrpc(const Ip& peer,
                                                      absl::string_view authorization) const {
  if (std::optional<core::Rights> rights = CheckToken(TokenFromHeader(authorization)))
    return *rights;
  // If client certificates are required, gRPC has already rejected any encrypted call without one.
  if (AdmitsWithoutToken(peer, rules_.client_certificates)) return core::Rights();
  return Refusal(peer, !authorization.empty(), /*asks_to_join=*/false);
}

absl::StatusOr<AccessControl::Admission> AccessControl::CheckLogin(
    const Ip& peer, const std::string& challenge, const v1::Login& login,
    const grpc::ByteBuffer& hello) const {
  const bool gave_token = !login.nonce().empty();
  if (gave_token && login.nonce().size() <= kNameBytesMax) {
    for (const Token& token : TokensFor(login.token_job())) {
      Signer signer(Signer::Side::kStore, token, challenge, login.nonce());
      if (signer.Verify(hello, 0)) return Admission{{token.job()}, std::move(signer)};
    }
  }
  if (AdmitsWithoutToken(peer, rules_.client_certificates)) return Admission();
  if (login.apply() && !rules_.token_required && rules_.may_apply && rules_.may_apply(peer)) {
    return Admission{{.job = rules_.owner_job, .applicant = true}, std::nullopt};
  }
  return Refusal(peer, gave_token, login.apply());
}

absl::StatusOr<core::Rights> AccessControl::CheckHttp(const Ip& peer,
                                                      const HttpRequest& request) const {
  if (auto rights = CheckToken(TokenFromHeader(request.authorization))) return *rights;
  const bool admitted = AdmitsWithoutToken(peer, request.has_certificate);
  if (admitted && NamesThisHost(request)) return core::Rights();
  return Denial("this needs the store's token")
      .Note(admitted
                ? "without it, ask for the store by its IP address, not as " + Quoted(request.host)
                : "")
      .Hint(
          "send `Authorization: Bearer TOKEN`, or give it to a browser as the password; "
          "`muster token` prints it");
}

std::string AccessControl::OriginOf(int fd, const SocketAddress& peer) {
  if (!IsThisHost(peer.ip)) return peer.ip.ToString();
  const std::optional<uid_t> user = socket_owners_.Find(peer, LocalAddress(fd));
  return user ? OriginOfUser(*user) : "";
}

bool AccessControl::AdmitsTcpStoreClient(const Ip& peer, const std::string& origin) const {
  return origin == owner_origin_ || worker_origins_.contains(origin) ||
         AnyContains(rules_.allow, peer);
}

void AccessControl::AdmitWorkers(const std::vector<Ip>& hosts, const std::vector<uid_t>& users) {
  worker_origins_.clear();
  for (const Ip& host : hosts) worker_origins_.insert(host.ToString());
  for (const uid_t user : users) worker_origins_.insert(OriginOfUser(user));
}

void AccessControl::CountSession(const std::string& origin, int change) {
  if (!origin.empty() && (sessions_by_origin_[origin] += change) == 0)
    sessions_by_origin_.erase(origin);
}

bool AccessControl::MayIdentify(const Ip& peer, const HttpRequest& request) const {
  if (!NamesThisHost(request)) return false;
  if (IsThisHost(peer)) return true;
  if (rules_.tls && !request.encrypted) return false;
  return IsPrivate(peer) || AnyContains(rules_.allow, peer) ||
         worker_origins_.contains(peer.ToString()) || (rules_.may_apply && rules_.may_apply(peer));
}

}  // namespace muster::net
