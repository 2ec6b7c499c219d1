#include "launcher/venue.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/identify.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/time.h"
#include "base/token.h"
#include "server/net/access.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kRelocateInterval = absl::Milliseconds(200);
constexpr absl::Duration kLookTimeout = absl::Seconds(2);
constexpr absl::Duration kLingerTime = absl::Seconds(2);

Patience Briefly(const Patience& patience) { return {Now() + kLookTimeout, patience.cancelled}; }

bool IsThisHost(const std::string& host, const Patience& patience) {
  if (ShortHostName(host) == ShortHostName(HostName())) return true;
  const std::vector<Ip> ips = Resolve(host, Briefly(patience)).value_or(std::vector<Ip>());
  return std::any_of(ips.begin(), ips.end(), [](const Ip& ip) { return Listen(ip, 0).error == 0; });
}

std::vector<Subnet> Neighbours(const Plan& plan) {
  const std::vector<Subnet> subnets = plan.allow.value_or(net::PrivateSubnets());
  const std::vector<Interface> own = Interfaces();
  // Where this host's addresses are covered, its peers' are too, and no name need be looked up.
  if (std::all_of(own.begin(), own.end(), [&subnets](const Interface& interface) {
        return std::any_of(subnets.begin(), subnets.end(),
                           [&](const Subnet& subnet) { return subnet.Contains(interface.ip); });
      })) {
    return {};
  }
  std::vector<Subnet> neighbours;
  const Patience patience = {Now() + absl::Seconds(10)};
  for (const std::string& host : plan.hosts) {
    for (const Ip& ip : Resolve(host, patience).value_or(std::vector<Ip>()))
      neighbours.emplace_back(ip);
  }
  return neighbours;
}

Error NotYet(std::string headline) { return {absl::StatusCode::kUnavailable, std::move(headline)}; }

}  // namespace

bool StoreWentAway(const absl::Status& error) {
  return absl::IsUnavailable(error) || absl::IsDataLoss(error);
}

Venue::Venue(Plan plan) : plan_(std::move(plan)) {}

Venue::~Venue() {
  if (server_ == nullptr || plan_.hosting == Plan::Hosting::kAlone) return;
  for (const absl::Time end = Now() + kLingerTime; Now() < end && server_->CountMembers() > 0;) {
    absl::SleepFor(absl::Milliseconds(5));
  }
}

absl::StatusOr<Client> Venue::Connect(const std::string& job, const Patience& patience,
                                      const std::function<void(const std::string&)>& on_progress) {
  const absl::Time started = Now();
  std::optional<Client> client;
  std::string told;
  while (true) {
    const absl::StatusOr<Endpoint> endpoint = Locate(patience);
    absl::Status status = endpoint.status();
    if (endpoint.ok()) {
      if (!client || client->address() != endpoint->ToString()) {
        MUSTER_ASSIGN_OR_RETURN(
            client, Client::Create({endpoint->ToString(), job, kDefaultTimeout, on_progress}));
      }
      status = client->AwaitStore(kRelocateInterval);
      if (status.ok()) return *std::move(client);
    } else if (absl::IsUnavailable(status)) {
      absl::SleepFor(kRelocateInterval);
    }
    if (!absl::IsUnavailable(status)) return status;

    Error error(status);
    if (plan_.embedded() && absl::EndsWith(error.headline(), "connection refused")) {
      error.Hint(plan_.hosting == Plan::Hosting::kIfLocal
                     ? "nobody is hosting it: start the node that has that address, or give one "
                       "node `--rdzv-conf is_host=1`"
                     : "nobody is hosting it: node 0 does, once it has started");
    }
    if (patience.Exhausted())
      return error.Note("gave up after " + DescribeDuration(Now() - started));
    if (Now() - started >= kProgressInterval &&
        std::exchange(told, error.headline()) != error.headline()) {
      PrintWaiting(error.Text());
    }
  }
}

absl::StatusOr<Endpoint> Venue::Locate(const Patience& patience) {
  using Hosting = Plan::Hosting;
  if (server_ != nullptr) return own_endpoint_;
  if (plan_.hosting == Hosting::kByFile) return LocateByFile(patience);
  if (plan_.hosting == Hosting::kAlone) {
    MUSTER_RETURN_IF_ERROR(Host(Ip::Loopback(), 0));
  } else if (plan_.hosting == Hosting::kThis ||
             (plan_.hosting == Hosting::kIfLocal && IsThisHost(plan_.endpoint.host, patience))) {
    MUSTER_RETURN_IF_ERROR(HostAtEndpoint(patience));
  }
  if (server_ != nullptr) return own_endpoint_;
  if (plan_.ports > 1) return FindAmongPorts(patience);
  return plan_.endpoint;
}

absl::Status Venue::Host(const Ip& bind, uint16_t port) {
  ServerOptions options;
  options.bind = bind;
  options.port = port;
  options.port_flag = plan_.port_flag;
  options.job_ports = {0, 0};
  options.owner_job = plan_.job;
  options.allow = plan_.allow;
  if (!bind.is_loopback()) options.neighbours = Neighbours(plan_);
  options.limits.silence = plan_.silence_limit;
  MUSTER_ASSIGN_OR_RETURN(options.token, TokenFromEnvironment());
  // Members are told everything else themselves.
  options.log = [](const core::Event& event) {
    if (event.type == core::Event::Type::kCallerProblem) PrintWarning(event.text);
  };
  MUSTER_ASSIGN_OR_RETURN(server_, Server::Start(options));
  own_endpoint_ = {(bind.is_wildcard() ? Ip::Loopback() : bind).ToString(), server_->port()};
  return absl::OkStatus();
}

absl::Status Venue::HostAtEndpoint(const Patience& patience) {
  const Ip local = plan_.bind.is_wildcard() ? Ip::Loopback() : plan_.bind;
  const auto a_store_is_there = [&] {
    return plan_.ports == 1 &&
           Identify(local, plan_.endpoint.port, Briefly(patience)).kind == Identity::Kind::kStore;
  };
  // That is another launcher on this host, or `muster serve`. If it is another job's, it says so.
  if (a_store_is_there()) return absl::OkStatus();
  absl::Status status;
  for (int i = 0; i < plan_.ports; ++i) {
    status = Host(plan_.bind, static_cast<uint16_t>(plan_.endpoint.port + i));
    if (!absl::IsAlreadyExists(status)) return status;
  }
  return a_store_is_there() ? absl::OkStatus() : status;
}

absl::StatusOr<Endpoint> Venue::FindAmongPorts(const Patience& patience) const {
  const auto [host, first] = plan_.endpoint;
  Error error =
      NotYet(absl::StrCat("cannot find the store of job ", Quoted(plan_.job), " on ", host));
  const absl::StatusOr<std::vector<Ip>> ips = Resolve(host, Briefly(patience));
  if (!ips.ok())
    return error.Note(absl::StrCat("the name does not resolve: ", ips.status().message()));
  for (const Ip& ip : *ips) {
    for (auto port = first; port < first + plan_.ports; ++port) {
      const Identity identity = Identify(ip, port, Briefly(patience));
      if (absl::EndsWith(identity.description, "hosted by job " + Quoted(plan_.job))) {
        return Endpoint{ip.ToString(), port};
      }
      if (port == first) {
        error.Note(
            absl::StrCat(Endpoint{ip.ToString(), port}.ToString(), ": ", identity.description));
      }
      if (identity.description == ErrnoText(ETIMEDOUT)) break;
    }
  }
  return error.Hint(absl::StrCat("node 0 hosts it on a port from ", first, " to ",
                                 first + plan_.ports - 1, ", once it has started"));
}

absl::StatusOr<Endpoint> Venue::LocateByFile(const Patience& patience) {
  if (!file_) file_.emplace(plan_.file);
  MUSTER_ASSIGN_OR_RETURN(const std::optional<SharedFile::Entry> entry, file_->Read());
  Error error = NotYet("cannot reach the store that is named in " + Quoted(plan_.file));
  for (const std::string& address : entry ? entry->addresses : std::vector<std::string>()) {
    const Identity identity =
        Identify(Ip::Parse(address).value_or(Ip::Loopback()), entry->port, Briefly(patience));
    const Endpoint endpoint = {address, entry->port};
    if (identity.description == entry->identity) return endpoint;
    error.Note(absl::StrCat(endpoint.ToString(), ": ", identity.description));
  }
  MUSTER_ASSIGN_OR_RETURN(const bool locked, file_->Lock());
  if (!locked) return error.Hint("another node holds that file; check firewalls, and its --allow");

  // Nodes that waited at a store that died are still dialling its port.
  if (!entry || !Host(plan_.bind, entry->port).ok()) MUSTER_RETURN_IF_ERROR(Host(plan_.bind, 0));
  SharedFile::Entry own = {server_->identity(), server_->port(), {}};
  for (const Interface& interface : Interfaces()) {
    if (plan_.bind.is_wildcard()) own.addresses.push_back(interface.ip.ToString());
  }
  own.addresses.push_back(own_endpoint_.host);
  MUSTER_RETURN_IF_ERROR(file_->Write(own));
  return own_endpoint_;
}

}  // namespace muster::launcher
