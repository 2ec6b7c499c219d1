#include "client/dialer.h"

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/identify.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/time.h"

namespace muster {
namespace {

// Short, so that a cut that heals is noticed within the store's grace for resuming.
constexpr absl::Duration kConnectTimeout = absl::Seconds(2);
// Longer than a resolver's own retries.
constexpr absl::Duration kResolveTimeout = absl::Seconds(60);
constexpr absl::Duration kIdentifyTimeout = absl::Seconds(1);
// A store that thousands are dialling at once may take this long.
constexpr absl::Duration kHandshakeTimeout = absl::Seconds(15);
constexpr int kSilencesToConclude = 3;

Obstacle Unresolved(const Endpoint& endpoint, absl::string_view why) {
  return {"the name does not resolve", absl::StrCat(Quoted(endpoint.host), ": ", why),
          "check the spelling, or use the IP address that `muster serve` prints"};
}

Obstacle DescribeConnectError(const Endpoint& endpoint, const Ip& ip, int error) {
  const std::string address = ip.ToString();
  const std::string host =
      endpoint.host == address ? address : absl::StrCat(endpoint.host, " (", address, ")");
  if (error == ECONNREFUSED) {
    return {"connection refused",
            absl::StrCat("nothing listens on port ", endpoint.port, " of ",
                         ip.is_loopback() ? "this host, " : "", host),
            "start a store there with `muster serve`, or name another with --addr or MUSTER_ADDR"};
  }
  if (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH) {
    return {
        "no answer",
        error == ETIMEDOUT ? absl::StrCat(host, " is down, or a firewall drops what is sent to it")
                           : absl::StrCat(host, ": ", ErrnoText(error)),
        absl::StrCat("check the address, and that port ", endpoint.port, " is open to this host")};
  }
  return {ErrnoText(error), "while connecting to " + host, ""};
}

Obstacle Unreachable(const Endpoint& endpoint, const Ip& ip, int error) {
  Obstacle obstacle = DescribeConnectError(endpoint, ip, error);
  obstacle.connect_error = error;
  return obstacle;
}

Obstacle Silent() {
  return {"something is listening, but it does not answer",
          "this is not a muster server, or it is one that is stopped or overloaded",
          "`muster serve` on that host and port would name the process that holds it"};
}

Obstacle Tentative(Obstacle obstacle) {
  obstacle.tentative = true;
  return obstacle;
}

}  // namespace

Dialer::Dialer(Endpoint endpoint, TlsContext tls, std::function<void(Obstacle)> report,
               std::function<bool()> cancelled)
    : endpoint_(std::move(endpoint)),
      tls_(std::move(tls)),
      report_(std::move(report)),
      cancelled_(std::move(cancelled)) {}

std::optional<Line> Dialer::Dial() {
  report_(Tentative(Unresolved(endpoint_, "the name server does not answer")));
  const auto ips = Resolve(endpoint_.host, {Now() + kResolveTimeout, cancelled_});
  if (!ips.ok()) {
    report_(Unresolved(endpoint_, ips.status().message()));
    return {};
  }
  std::optional<Obstacle> first_obstacle;
  for (const Ip& ip : *ips) {
    report_(Tentative(first_obstacle.value_or(Unreachable(endpoint_, ip, ETIMEDOUT))));
    SocketResult socket = Connect(ip, endpoint_.port, {Now() + kConnectTimeout, cancelled_});
    if (socket.error == 0) {
      last_ip_ = ip;
      report_(Tentative(Silent()));
      return Secure(std::move(socket.fd));
    }
    if (!first_obstacle) first_obstacle = Unreachable(endpoint_, ip, socket.error);
  }
  if (first_obstacle) report_(*first_obstacle);
  return {};
}

std::optional<Line> Dialer::Secure(Fd socket) {
  const Ip local = LocalIp(socket.get());
  if (tls_ == nullptr) return Line{std::move(socket), local};
  auto tunnel = Tunnel::Open(tls_, std::move(socket), endpoint_.host,
                             {Now() + kHandshakeTimeout, cancelled_});
  if (tunnel.ok()) return Line{(*tunnel)->TakeMouth(), local, *std::move(tunnel)};
  if (absl::IsPermissionDenied(tunnel.status())) {
    report_(
        {"its TLS certificate is not trusted", std::string(tunnel.status().message()),
         absl::StrCat("it must be for ", Quoted(endpoint_.host),
                      ", in date, and from the authority in --tls-ca or MUSTER_TLS_CA; an "
                      "intermediate authority must be in that file or in the store's --tls-cert"),
         false, absl::StatusCode::kPermissionDenied});
  } else {
    ExplainSilence();
  }
  return std::nullopt;
}

Obstacle Dialer::ExplainStore(const Identity& store) {
  constexpr auto kDenied = absl::StatusCode::kPermissionDenied;
  if (!store.full.empty()) {
    return {"it has reached its limit of " + store.full + " connections", "",
            "raise `muster serve --max-connections`, and the store's `ulimit -n`", false,
            absl::StatusCode::kResourceExhausted};
  }
  if (tls_ != nullptr && store.tls.empty()) {
    return {"this client speaks TLS, and the store does not", "",
            "start the store with --tls-cert and --tls-key, or drop --tls-ca and MUSTER_TLS_CA",
            false, kDenied};
  }
  // One silence may be chance. The store gives no reason for refusing a certificate.
  if (tls_ != nullptr && store.tls == "mutual" && ++silences_ >= kSilencesToConclude) {
    return {"it wants a TLS certificate from this client, and got none that it trusts", "",
            "pass --tls-cert and --tls-key, from the authority in the store's --tls-client-ca",
            false, kDenied};
  }
  return {"the store does not take this client's call", "it is " + store.description,
          "its log may say why"};
}

void Dialer::ExplainSilence() {
  const Identity identity =
      Identify(last_ip_, endpoint_.port, {Now() + kIdentifyTimeout, cancelled_});
  switch (identity.kind) {
    case Identity::Kind::kGone:
      return;  // The next dial says more.
    case Identity::Kind::kSilent:
      return report_(Silent());
    case Identity::Kind::kStore:
      return report_(ExplainStore(identity));
    case Identity::Kind::kOther:
      return report_({"something else is listening",
                      "this is not a muster server: " + identity.description,
                      "use the address and port that `muster serve` printed"});
  }
}

}  // namespace muster
