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

Obstacle Unresolved(const Endpoint& endpoint, absl::string_view why) {
  return {"the name does not resolve", absl::StrCat(Quoted(endpoint.host), ": ", why),
          "check the spelling, or use the IP address that `muster serve` prints"};
}

Obstacle Unreachable(const Endpoint& endpoint, const Ip& ip, int error) {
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

Dialer::Dialer(Endpoint endpoint, std::function<void(Obstacle)> report,
               std::function<bool()> cancelled)
    : endpoint_(std::move(endpoint)),
      report_(std::move(report)),
      cancelled_(std::move(cancelled)) {}

Fd Dialer::Dial() {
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
      return std::move(socket.fd);
    }
    if (!first_obstacle) first_obstacle = Unreachable(endpoint_, ip, socket.error);
  }
  if (first_obstacle) report_(*first_obstacle);
  return {};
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
      return report_({"the store does not take this client's call", "it is " + identity.description,
                      "its log may say why"});
    case Identity::Kind::kOther:
      return report_({"something else is listening",
                      "this is not a muster server: " + identity.description,
                      "use the address and port that `muster serve` printed"});
  }
}

}  // namespace muster
