#include "client/dialer.h"

#include <algorithm>
#include <cerrno>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/identify_listener.h"
#include "base/message_text.h"
#include "base/socket.h"
#include "base/time.h"
#include "client/store_choice.h"

namespace muster {
namespace {

// This is longer than a resolver's own retries take.
constexpr absl::Duration kResolveTimeout = absl::Seconds(60);
// One name in a list must not keep a client from the others for long.
constexpr absl::Duration kListedResolveTimeout = absl::Seconds(6);
constexpr absl::Duration kSuccessorSearchTime = absl::Seconds(1);
// How long a client that has found an active store waits for the others' answers, to see
// whether they are separate stores.
constexpr absl::Duration kSecondAnswerTime = absl::Milliseconds(50);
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

Dialer::Dialer(std::vector<Endpoint> stores, bool accepts_standby, TlsContext tls,
               std::function<void(DialError)> report, std::function<bool()> cancelled)
    : stores_(std::move(stores)),
      accepts_standby_(accepts_standby),
      tls_(std::move(tls)),
      report_(std::move(report)),
      cancelled_(std::move(cancelled)) {}

std::optional<Connection> Dialer::Dial() {
  std::vector<Endpoint> unresolved;
  report_(Tentative(ResolveError(stores_.front(), "the name server does not answer")));
  const std::vector<StoreTarget> targets =
      ResolveAll(stores_.size() == 1 ? kResolveTimeout : kListedResolveTimeout, unresolved);
  if (targets.empty()) return {};
  // A name with one IPv4 and one IPv6 address is taken for one host.
  const bool is_one_host =
      stores_.size() == 1 &&
      (targets.size() == 1 ||
       (targets.size() == 2 && targets[0].ip.is_v4() != targets[1].ip.is_v4()));
  if (is_one_host) return ConnectToFirst(targets, /*is_one_of_many=*/false);
  const std::optional<StoreTarget> chosen = Search(targets, unresolved);
  if (!chosen) return {};
  const auto namesakes = std::ranges::count(targets, chosen->endpoint, &StoreTarget::endpoint);
  return ConnectToFirst({*chosen}, /*is_one_of_many=*/namesakes > 1 && is_replicated_);
}

std::vector<StoreTarget> Dialer::ResolveAll(absl::Duration timeout,
                                            std::vector<Endpoint>& unresolved) {
  std::vector<StoreTarget> targets;
  for (const Endpoint& store : stores_) {
    const auto ips = Resolve(store.host, {Now() + timeout, cancelled_});
    if (!ips.ok()) {
      unresolved.push_back(store);
      if (unresolved.size() == stores_.size()) report_(ResolveError(store, ips.status().message()));
      continue;
    }
    for (const Ip& ip : *ips) targets.push_back({store, ip});
  }
  return targets;
}

std::optional<StoreTarget> Dialer::Search(std::vector<StoreTarget> targets,
                                          const std::vector<Endpoint>& unresolved) {
  StoreChoice choice;
  report_(Tentative(DescribeTargets(targets, unresolved)));
  Deadline deadline = {Now() + kHandshakeTimeout, cancelled_};
  AskUntil(targets, deadline, [&] {
    is_replicated_ |= std::ranges::any_of(
        targets, [](const StoreTarget& each) { return each.is_active() || each.is_standby(); });
    choice = ChooseStore(targets, is_replicated_, turn_);
    if (!choice.is_final) report_(Tentative(DescribeTargets(targets, unresolved)));
    if (choice.target == nullptr || !choice.target->is_active()) {
      return choice.is_final;
    }
    deadline.time = std::min(deadline.time, Now() + kSecondAnswerTime);
    return std::ranges::all_of(targets, [](const auto& each) { return each.identity.has_value(); });
  });
  if (const std::optional<DialError> separate = FindSeparateStores(targets)) {
    report_(*separate);
    return std::nullopt;
  }
  if (choice.target != nullptr) return *choice.target;
  const auto standby = std::ranges::find_if(targets, &StoreTarget::is_standby);
  if (accepts_standby_ && standby != targets.end()) return *standby;
  const StoreTarget& first = targets.front();
  report_(stores_.size() == 1 && standby == targets.end() && first.identity &&
                  first.is(Identity::Kind::kGone)
              ? ConnectError(first.endpoint, first.ip, first.identity->connect_error)
              : DescribeTargets(targets, unresolved));
  return std::nullopt;
}

bool Dialer::FindsSuccessor(uint64_t term) {
  std::vector<Endpoint> unresolved;
  std::vector<StoreTarget> targets = ResolveAll(kSuccessorSearchTime, unresolved);
  bool found = false;
  AskUntil(targets, {Now() + kSuccessorSearchTime, cancelled_}, [&] {
    bool is_still_active = false;
    for (const StoreTarget& target : targets) {
      if (!target.identity || !target.is_active()) continue;
      (target.identity->role.term == term ? is_still_active : found) = true;
    }
    return found || is_still_active;
  });
  return found;
}

std::optional<Connection> Dialer::ConnectToFirst(const std::vector<StoreTarget>& targets,
                                                 bool is_one_of_many) {
  std::optional<DialError> first_error;
  for (const auto& [endpoint, ip, identity] : targets) {
    report_(Tentative(first_error.value_or(ConnectError(endpoint, ip, ETIMEDOUT))));
    SocketResult socket = Connect(ip, endpoint.port, {Now() + kConnectTimeout, cancelled_});
    if (socket.error == 0) {
      endpoint_ = endpoint;
      last_ip_ = ip;
      report_(Tentative(NoAnswerError()));
      return FinishConnection(std::move(socket.fd),
                              is_one_of_many ? Endpoint{ip.ToString(), endpoint.port} : endpoint);
    }
    if (!first_error) first_error = ConnectError(endpoint, ip, socket.error);
  }
  if (first_error) report_(*first_error);
  return {};
}

std::optional<Connection> Dialer::FinishConnection(Fd socket, const Endpoint& reached) {
  const SocketAddress local = LocalAddress(socket.get());
  if (tls_ == nullptr) return Connection{std::move(socket), endpoint_, reached, local};
  auto tunnel = TlsTunnel::Open(tls_, std::move(socket), endpoint_.host,
                                {Now() + kHandshakeTimeout, cancelled_});
  if (tunnel.ok())
    return Connection{(*tunnel)->TakePlainFd(), endpoint_, reached, local, *std::move(tunnel)};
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
