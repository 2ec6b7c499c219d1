#include "client/dialer.h"

#include <cerrno>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/identify_listener.h"
#include "base/message_text.h"
#include "base/socket.h"
#include "base/time.h"

namespace muster {
namespace {

// This is short, so that the end of a network partition is noticed within kResumeGrace.
constexpr absl::Duration kConnectTimeout = absl::Seconds(2);
// This is longer than a resolver's own retries take.
constexpr absl::Duration kResolveTimeout = absl::Seconds(60);
constexpr absl::Duration kIdentifyTimeout = absl::Seconds(1);
// A store may take this long when thousands of clients connect at once.
constexpr absl::Duration kHandshakeTimeout = absl::Seconds(15);
constexpr int kMutualTlsFailuresMax = 3;

DialError ResolveError(const Endpoint& endpoint, absl::string_view why) {
  return {"the name does not resolve", absl::StrCat(Quoted(endpoint.host), ": ", why),
          "check the spelling, or use the IP address that `muster serve` prints"};
}

DialError DescribeConnectError(const Endpoint& endpoint, const Ip& ip, int error) {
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

DialError ConnectError(const Endpoint& endpoint, const Ip& ip, int error) {
  DialError dial_error = DescribeConnectError(endpoint, ip, error);
  dial_error.connect_error = error;
  return dial_error;
}

DialError NoAnswerError() {
  return {"something is listening, but it does not answer",
          "this is not a muster server, or it is one that is stopped or overloaded",
          "`muster serve` on that host and port would name the process that holds it"};
}

DialError Tentative(DialError dial_error) {
  dial_error.tentative = true;
  return dial_error;
}

// Returns whether a gRPC status with this message is a proxy's own. gRPC reports an error page,
// such as nginx sends, by its HTTP status. Envoy speaks of its "upstream".
bool IsFromProxy(absl::string_view grpc_message) {
  return absl::StrContains(grpc_message, "with status: ") ||
         absl::StrContains(grpc_message, "upstream");
}

}  // namespace

DialError SilentBehindProxyError() {
  return {"it has stopped answering", "a proxy or a NAT lies between this client and the store",
          "check that the store's process is running and not stopped, and the network to its host"};
}

Dialer::Dialer(Endpoint endpoint, TlsContext tls, std::function<void(DialError)> report,
               std::function<bool()> cancelled)
    : endpoint_(std::move(endpoint)),
      tls_(std::move(tls)),
      report_(std::move(report)),
      cancelled_(std::move(cancelled)) {}

std::optional<Connection> Dialer::Dial() {
  report_(Tentative(ResolveError(endpoint_, "the name server does not answer")));
  const auto ips = Resolve(endpoint_.host, {Now() + kResolveTimeout, cancelled_});
  if (!ips.ok()) {
    report_(ResolveError(endpoint_, ips.status().message()));
    return {};
  }
  std::optional<DialError> first_error;
  for (const Ip& ip : *ips) {
    report_(Tentative(first_error.value_or(ConnectError(endpoint_, ip, ETIMEDOUT))));
    SocketResult socket = Connect(ip, endpoint_.port, {Now() + kConnectTimeout, cancelled_});
    if (socket.error == 0) {
      last_ip_ = ip;
      report_(Tentative(NoAnswerError()));
      return FinishConnection(std::move(socket.fd));
    }
    if (!first_error) first_error = ConnectError(endpoint_, ip, socket.error);
  }
  if (first_error) report_(*first_error);
  return {};
}

std::optional<Connection> Dialer::FinishConnection(Fd socket) {
  const SocketAddress local = LocalAddress(socket.get());
  if (tls_ == nullptr) return Connection{std::move(socket), local};
  auto tunnel = TlsTunnel::Open(tls_, std::move(socket), endpoint_.host,
                                {Now() + kHandshakeTimeout, cancelled_});
  if (tunnel.ok()) return Connection{(*tunnel)->TakePlainFd(), local, *std::move(tunnel)};
  if (absl::IsPermissionDenied(tunnel.status())) {
    report_(
        {"its TLS certificate is not trusted", std::string(tunnel.status().message()),
         absl::StrCat("it must be for ", Quoted(endpoint_.host),
                      ", in date, and from the authority in --tls-ca or MUSTER_TLS_CA; an "
                      "intermediate authority must be in that file or in the store's --tls-cert"),
         false, absl::StatusCode::kPermissionDenied});
  } else {
    DiagnoseMissingHello();
  }
  return std::nullopt;
}

DialError Dialer::DiagnoseStore(const Identity& store) {
  constexpr auto kDenied = absl::StatusCode::kPermissionDenied;
  if (!store.reached_connection_limit.empty()) {
    return {"it has reached its limit of " + store.reached_connection_limit + " connections", "",
            "raise `muster serve --max-connections`, and the store's `ulimit -n`", false,
            absl::StatusCode::kResourceExhausted};
  }
  if (tls_ != nullptr && store.tls.empty()) {
    return {"this client speaks TLS, and the store does not", "",
            "start the store with --tls-cert and --tls-key, or drop --tls-ca and MUSTER_TLS_CA",
            false, kDenied};
  }
  // The store gives no reason when it refuses a certificate. One failure may have another cause, so
  // the certificate is blamed only after several.
  if (tls_ != nullptr && store.tls == "mutual" && ++mutual_tls_failures_ >= kMutualTlsFailuresMax) {
    return {"it wants a TLS certificate from this client, and got none that it trusts", "",
            "pass --tls-cert and --tls-key, from the authority in the store's --tls-client-ca",
            false, kDenied};
  }
  return {"the store does not take this client's call", "it is " + store.description,
          "its log may say why"};
}

void Dialer::DiagnoseMissingHello(const std::string& grpc_message, bool was_proxied) {
  if (IsFromProxy(grpc_message)) {
    return report_({"a proxy or a web server answers in its place",
                    "gRPC reports " + Quoted(grpc_message),
                    absl::StrCat("check that it passes gRPC calls for ", Quoted(endpoint_.host),
                                 " on to a store that is running")});
  }
  const Identity identity =
      Identify(last_ip_, endpoint_.port, {Now() + kIdentifyTimeout, cancelled_});
  switch (identity.kind) {
    case Identity::Kind::kGone:
      return;  // The next Dial() will report why connecting fails.
    case Identity::Kind::kSilent:
      return report_(NoAnswerError());
    case Identity::Kind::kStore:
      return report_(DiagnoseStore(identity));
    case Identity::Kind::kOther:
      if (was_proxied) return report_(SilentBehindProxyError());
      return report_({"something else is listening",
                      "this is not a muster server: " + identity.description,
                      "use the address and port that `muster serve` printed"});
  }
}

}  // namespace muster
