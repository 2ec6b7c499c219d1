#include "launcher/runtime/worker_network.h"

#include <atomic>
#include <future>

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/identify_listener.h"
#include "base/message_text.h"
#include "base/network_interfaces.h"
#include "base/this_host.h"
#include "base/time.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kMasterDialTimeout = absl::Seconds(5);
constexpr absl::Duration kNameTimeout = absl::Seconds(1);

// Returns what is wrong with one of the leader's addresses, or the empty string if it works.
std::string TryAddress(const FindLeader& search, const Endpoint& endpoint,
                       const Deadline& deadline) {
  const std::optional<Ip> ip = Ip::Parse(endpoint.host);
  if (!ip) return "it is not an IP address";
  if (!search.needs_worker_store) {
    const int error = Connect(*ip, endpoint.port, deadline).error;
    return error == 0 ? "" : ErrnoText(error);
  }
  const Identity identity = Identify(*ip, endpoint.port, deadline);
  if (identity.IsStore(search.leader.store_identity())) return "";
  const bool connected = identity.kind != Identity::Kind::kGone;
  return absl::StrCat(connected ? "something else answers: " : "", identity.description);
}

}  // namespace

absl::StatusOr<std::string> FindLeaderAddress(const FindLeader& search,
                                              const std::function<bool()>& cancelled) {
  const v1::LeaderInfo& leader = search.leader;
  const auto port =
      static_cast<uint16_t>(search.needs_worker_store ? leader.master_port() : leader.peer_port());
  std::atomic<bool> found = false;
  const Deadline deadline = {Now() + kMasterDialTimeout, [&] { return found || cancelled(); }};
  std::vector<std::future<std::string>> tries;
  for (const std::string& address : leader.addresses()) {
    tries.push_back(std::async(std::launch::async, TryAddress, std::cref(search),
                               Endpoint{address, port}, std::cref(deadline)));
  }
  Error error =
      Failure(absl::StrCat(HostName(), " cannot reach rank 0's host, ", Printable(leader.host())));
  for (int i = 0; i < leader.addresses_size(); ++i) {
    const std::string problem = tries[static_cast<size_t>(i)].get();
    found = problem.empty();
    if (found) return leader.addresses(i);
    error.Note(
        Printable(absl::StrCat(Endpoint{leader.addresses(i), port}.ToString(), ": ", problem)));
  }
  if (leader.addresses().empty()) error.Note("it has no address but loopback");
  return error.Hint("allow all TCP between the nodes, or give that node a --local-addr");
}

std::optional<std::string> ChooseGlooInterface(const std::string& master_address) {
  if (Env("GLOO_SOCKET_IFNAME")) return std::nullopt;
  const std::optional<Ip> source = SourceFor(Ip::Parse(master_address).value_or(Ip::Loopback()));
  const auto named = Resolve(HostName(), {Now() + kNameTimeout});
  std::optional<std::string> choice;
  for (const Interface& interface : Interfaces()) {
    if (named.ok() && interface.ip == named->front() && !IsContainerBridge(interface.name)) {
      return std::nullopt;
    }
    if (interface.ip == source) choice = interface.name;
  }
  if (choice) {
    PrintInfo(absl::StrCat(
        "setting GLOO_SOCKET_IFNAME=", Printable(*choice), ", since the name ", Quoted(HostName()),
        named.ok() ? " resolves to " + named->front().ToString() : " does not resolve"));
  }
  return choice;
}

}  // namespace muster::launcher
