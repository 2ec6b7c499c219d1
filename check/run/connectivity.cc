#include "check/run/connectivity.h"

#include <algorithm>
#include <future>
#include <map>
#include <optional>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/network_interfaces.h"
#include "base/random.h"
#include "base/socket.h"
#include "base/time.h"
#include "check/plan/blocked_nodes.h"
#include "check/run/echo_server.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

struct DialError {
  std::string what;
  std::string hint;
  // The right node answered, and the trouble came after that.
  bool was_greeted = false;
};

// Connects to one interface of another node, checks its greeting, and has a large message echoed.
// Returns nullopt if all of that works.
std::optional<DialError> DialAt(const Inventory& from, const Interface& target, uint16_t port,
                                const std::string& greeting) {
  const auto& own = from.node().interfaces();
  if (std::any_of(own.begin(), own.end(),
                  [&](const Interface& i) { return i.address() == target.address(); })) {
    return DialError{
        "that address is the caller's own too",
        "keep NCCL off that interface; containers need the host's network or an overlay network"};
  }
  Deadline deadline = {Now() + kDialStepTimeout};
  // Like NCCL, this dials a link-local address with the target's own index of the interface.
  const SocketResult socket =
      Connect(Ip::Parse(target.address()).value_or(Ip::Loopback()), port, deadline, target.scope());
  const std::string firewall =
      "ranks dial each other on random ports, so allow all TCP between the hosts";
  if (socket.error == ETIMEDOUT) return DialError{"no answer, so packets are dropped", firewall};
  if (socket.error == ECONNREFUSED)
    return DialError{"refused, by a firewall or by another host with that address", firewall};
  if (socket.error != 0)
    return DialError{ErrnoText(socket.error), "check the routes and the cable"};

  deadline = {Now() + kDialStepTimeout};
  const std::string received = ReceiveUpTo(socket.fd.get(), greeting.size(), deadline);
  if (received.empty())
    return DialError{"connected, but nothing answers", "check that the host is not frozen"};
  if (received != greeting)
    return DialError{"something else answers there", "two hosts may have that address"};

  deadline = {Now() + kDialStepTimeout};
  const std::string large = RandomHex(kEchoBytes);
  SendAll(socket.fd.get(), large, deadline);
  const std::string echo = ReceiveUpTo(socket.fd.get(), large.size(), deadline);
  if (echo.size() < large.size()) {
    return DialError{"small packets pass, but large ones do not", kMtuHint, true};
  }
  if (echo != large)
    return DialError{"data comes back changed", "replace the cable or the network card", true};
  return std::nullopt;
}

// Dials node `to` on the interfaces that NCCL and gloo would use, and expects `greeting`. An error
// says how the dial failed, and names another interface that works, if there is one. It is a
// software fault if `to` has merely chosen the wrong interface.
std::optional<DialFailures::Failure> Dial(const Inventory& from, const Inventory& to,
                                          const std::string& greeting) {
  if (from.network() == to.network()) return std::nullopt;
  const auto port = static_cast<uint16_t>(to.port());
  const auto& interfaces = to.node().interfaces();
  int failed = 0;
  std::optional<DialError> fault = DialAt(from, interfaces[0], port, greeting);
  while (!fault && ++failed < interfaces.size()) {
    if (interfaces[failed].for_gloo()) fault = DialAt(from, interfaces[failed], port, greeting);
  }
  if (!fault) return std::nullopt;
  const Interface& chosen = interfaces[failed];

  std::vector<std::future<std::optional<DialError>>> others;
  for (const Interface& other : interfaces) {
    others.push_back(std::async(std::launch::async, [&, target = &other] {
      return target == &chosen ? fault : DialAt(from, *target, port, greeting);
    }));
  }
  std::string hint = fault->hint;
  bool another_works = false;
  for (size_t i = others.size(); i > 0; --i) {
    const std::string& works = interfaces[static_cast<int>(i - 1)].name();
    if (others[i - 1].get() || works == chosen.name()) continue;
    another_works = true;
    hint = absl::StrCat(works, " works: on ", to.node().host(), " set NCCL_SOCKET_IFNAME=", works,
                        " GLOO_SOCKET_IFNAME=", works);
  }
  const std::string headline =
      absl::StrCat(from.node().host(), " cannot reach ", to.node().host(), " at ", chosen.address(),
                   " (", chosen.name(), failed > 0 ? ", for gloo" : "", "): ", fault->what);
  // If the caller uses the same interface, its cable may be bad. Otherwise, if another interface
  // works, the target has only chosen the wrong one, which is a software fault.
  const auto& own = from.node().interfaces();
  const bool caller_uses_it = std::any_of(own.begin(), own.end(), [&](const Interface& i) {
    return i.name() == chosen.name() && (failed > 0 ? i.for_gloo() : &i == &own[0]);
  });
  DialFailures::Failure failure;
  *failure.mutable_problem() = ToProblem(Failure(headline).Hint(hint));
  failure.set_software_fault(another_works && !caller_uses_it);
  failure.set_unreachable(failed == 0 && !another_works && !fault->was_greeted);
  return failure;
}

}  // namespace

std::string GreetingOf(const Membership& me, int node) {
  return absl::StrCat("muster ", me.run_id, " ", node, "\n");
}

DialFailures DialNodes(const Membership& me, const Inventory& own, const DialList& list) {
  std::map<uint32_t, std::future<std::optional<DialFailures::Failure>>> calls;
  for (const auto& [node, target] : list.targets()) {
    calls[node] = std::async(std::launch::async, Dial, std::cref(own), std::cref(target),
                             GreetingOf(me, static_cast<int>(node)));
  }
  DialFailures dials;
  for (auto& [node, call] : calls) {
    std::optional<DialFailures::Failure> failure = call.get();
    if (!failure) continue;
    failure->set_node(node);
    *dials.add_failures() = *std::move(failure);
  }
  return dials;
}

}  // namespace muster::check
