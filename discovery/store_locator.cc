#include "discovery/store_locator.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <functional>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/error.h"
#include "base/host_identity.h"
#include "base/identify_listener.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/network_interfaces.h"
#include "base/this_host.h"
#include "base/time.h"
#include "client/credentials.h"
#include "discovery/hosted_store_limits.h"

namespace muster::discovery {
namespace {

constexpr absl::Duration kRelocateInterval = absl::Milliseconds(200);
constexpr absl::Duration kProbeTimeout = absl::Seconds(2);
// How long a node keeps trying after a hosted store has refused it, if no scheduler has started it.
// The store then looks its own name up again.
constexpr absl::Duration kRefusalRetryTime = absl::Seconds(3);
constexpr absl::Duration kLingerTime = absl::Seconds(2);

Deadline ProbeDeadline(const Deadline& deadline) {
  return {Now() + kProbeTimeout, deadline.cancelled};
}

// Returns the token for a store that this node hosts. That is the user's token, which is created if
// necessary, or else a random one.
Token ChooseStoreToken(const RendezvousConfig& config) {
  if (config.token.token) return *config.token.token;
  // With a random token, only this process can act as the store's owner. The job runs all the same.
  if ((config.hosting == RendezvousConfig::Hosting::kAlone && !config.is_open_to_user) ||
      config.token.given)
    return Token::Random();
  const Token token = MakeUserToken().value_or(Token::Random());
  return token.job().empty() ? token : Token::Random();
}

bool RequiresToken(const RendezvousConfig& config) {
  return config.token.given && config.token.token;
}

// Returns how long a node keeps trying after the store has refused it. A store that a node hosts
// looks up the scheduler's hosts again after each refusal, and a pod's name may take minutes to
// resolve.
absl::Duration TimeToBeAdmitted(const RendezvousConfig& config) {
  if (!config.hosted_by_node() || config.token.given) return absl::ZeroDuration();
  if (!config.scheduled_hosts.empty() || !config.probable_hosts.empty())
    return absl::InfiniteDuration();
  const bool is_named = !config.endpoint.host.empty() && !Ip::Parse(config.endpoint.host);
  return is_named ? kRefusalRetryTime : absl::ZeroDuration();
}

Error RetryableError(std::string headline) {
  return {absl::StatusCode::kUnavailable, std::move(headline)};
}

// Returns the address at which the entry's store answers. Otherwise adds to `error` what did.
std::optional<Endpoint> FindStoreOf(const RendezvousFile::Entry& entry, const Deadline& deadline,
                                    Error& error) {
  for (const std::string& address : entry.addresses) {
    const Ip ip = Ip::Parse(address).value_or(Ip::Loopback());
    const Identity identity = Identify(ip, entry.port, ProbeDeadline(deadline));
    const Endpoint endpoint = {address, entry.port};
    if (identity.IsStore(entry.identity)) return endpoint;
    // A store does not tell a caller at a public address which store it is. The login will show it.
    if (identity.kind == Identity::Kind::kStore && identity.job_digest.empty() && !IsPrivate(ip) &&
        !IsOwnAddress(ip)) {
      return endpoint;
    }
    error.Note(absl::StrCat(endpoint.ToString(), ": ", identity.description));
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<StoreInFile> FindStoreInFile(const std::string& path) {
  Error error = RetryableError("cannot reach the store that is named in " + Quoted(path));
  if (access(path.c_str(), F_OK) != 0) return error.Note(ErrnoText(errno));
  MUSTER_ASSIGN_OR_RETURN(const std::optional<RendezvousFile::Entry> entry,
                          RendezvousFile(path).Read());
  if (!entry) return error.Note("it names none, so the job is not running");
  const std::optional<Endpoint> endpoint = FindStoreOf(*entry, {absl::InfiniteFuture()}, error);
  if (!endpoint) return error;
  return StoreInFile{*endpoint, entry->member_token};
}

bool StoreWentAway(const absl::Status& error) {
  return absl::IsUnavailable(error) || absl::IsDataLoss(error);
}

ClientOptions StoreLocator::OptionsFor(std::string address, std::string job) const {
  // `command` is empty, which matches any, since nodes compare their commands through
  // JoinOptions::agree.
  return WithCredentials({.address = std::move(address),
                          .job = std::move(job),
                          .token = token_,
                          .command = std::vector<std::string>(),
                          .may_apply = config_.hosted_by_node() && !RequiresToken(config_)},
                         config_.credentials);
}

StoreLocator::StoreLocator(RendezvousConfig config) : config_(std::move(config)) {}

absl::Status StoreLocator::AdoptToken(absl::StatusOr<std::string> token) {
  // The node that hosts the store keeps the owner's token, and `muster serve` issues no tokens to
  // members.
  if (server_ != nullptr || !config_.hosted_by_node()) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(token_, std::move(token));
  return absl::OkStatus();
}

StoreLocator::~StoreLocator() {
  if (server_ == nullptr || config_.hosting == RendezvousConfig::Hosting::kAlone) return;
  for (const absl::Time end = Now() + kLingerTime; Now() < end && server_->CountMembers() > 0;) {
    absl::SleepFor(absl::Milliseconds(5));
  }
}

void StoreLocator::HostUntilDone(absl::Duration timeout, const std::function<bool()>& cancelled) {
  if (server_ == nullptr) return;
  PrintInfo("this node stays out of the job, but goes on hosting its store");
  // The store has no members for a while before the first attempt and between attempts, so an empty
  // store does not end the wait at once.
  absl::Time until = Now() + timeout;
  absl::SleepFor(absl::Seconds(1));
  while (Now() < until && !cancelled()) {
    if (server_->CountMembers() > 0) until = Now() + absl::Seconds(5);
    absl::SleepFor(kRelocateInterval);
  }
}

absl::StatusOr<Client> StoreLocator::Connect(const std::string& job, const Deadline& deadline,
                                             bool quiet_collectives) {
  const absl::Time started = Now();
  std::optional<Client> client;
  std::string last_printed;
  const auto try_store = [&](const std::string& address) {
    if (!client || client->address() != address) {
      ClientOptions options = OptionsFor(address, job);
      options.quiet_collectives = quiet_collectives;
      MUSTER_ASSIGN_OR_RETURN(client, Client::Create(options));
    }
    const absl::Status status = client->AwaitStore(kRelocateInterval);
    if (!status.ok() && !absl::IsUnavailable(status)) client.reset();
    return status;
  };
  MUSTER_RETURN_IF_ERROR(Reach(try_store, deadline, [&](const Error& error) {
    if (Now() - started >= kProgressInterval &&
        std::exchange(last_printed, error.headline()) != error.headline()) {
      PrintWaiting(error.Text());
    }
  }));
  return *std::move(client);
}

absl::StatusOr<std::unique_ptr<Session>> StoreLocator::OpenSession(
    const std::string& job, const Deadline& deadline,
    const std::function<void(const Error&)>& on_problem) {
  std::unique_ptr<Session> session;
  const auto try_store = [&](const std::string& address) {
    if (session == nullptr || session->address() != address) {
      MUSTER_ASSIGN_OR_RETURN(session, Session::Create(OptionsFor(address, job)));
    }
    const absl::Status status = session->AwaitStore(kRelocateInterval);
    if (!status.ok() && !absl::IsUnavailable(status)) session.reset();
    return status;
  };
  MUSTER_RETURN_IF_ERROR(Reach(try_store, deadline, on_problem));
  return session;
}

absl::Status StoreLocator::Reach(const std::function<absl::Status(const std::string&)>& try_store,
                                 const Deadline& deadline,
                                 const std::function<void(const Error&)>& on_problem) {
  const absl::Time started = Now();
  absl::Time refused_since = absl::InfiniteFuture();
  while (true) {
    const absl::StatusOr<Endpoint> endpoint = Locate(deadline);
    absl::Status status = endpoint.status();
    if (status.ok()) {
      status = try_store(config_.stores.size() > 1 ? JoinEndpoints(config_.stores)
                                                   : endpoint->ToString());
    }
    if (status.ok()) return status;
    if (absl::IsUnavailable(endpoint.status())) absl::SleepFor(kRelocateInterval);
    if (absl::IsPermissionDenied(status) && !deadline.Passed()) {
      refused_since = std::min(refused_since, Now());
      if (Now() - refused_since >= TimeToBeAdmitted(config_)) return status;
      absl::SleepFor(kRelocateInterval);
    } else if (!absl::IsUnavailable(status)) {
      return status;
    }

    Error error(status);
    if (config_.hosted_by_node() && error.os_error() == ECONNREFUSED) {
      error.Hint(config_.hosting == RendezvousConfig::Hosting::kIfLocal
                     ? "nobody is hosting it: start the node that has that address, or give one "
                       "node `--rdzv-conf is_host=1`"
                     : "nobody is hosting it: node 0 does, once it has started");
    }
    if (deadline.Passed()) return error.Note("gave up after " + DescribeDuration(Now() - started));
    on_problem(error);
  }
}

bool StoreLocator::HasMovedFrom(const std::string& address, const Deadline& deadline) {
  if (config_.hosting != RendezvousConfig::Hosting::kByFile) return false;
  const absl::StatusOr<Endpoint> endpoint = Locate(deadline);
  return endpoint.ok() && endpoint->ToString() != address;
}

bool StoreLocator::MayHaveMoved() {
  if (!file_ || server_ != nullptr) return false;
  const std::optional<RendezvousFile::Entry> entry = file_->Read().value_or(std::nullopt);
  return !entry || entry->identity != found_identity_ || file_->LooksAbandoned();
}

void StoreLocator::StopStoreIfReplaced() {
  if (!file_ || !file_->is_taken_over()) return;
  PrintWarning(Quoted(config_.file) + " no longer names this node's store, so that is stopped");
  file_.reset();
  server_.reset();
}

absl::StatusOr<Endpoint> StoreLocator::Locate(const Deadline& deadline) {
  using Hosting = RendezvousConfig::Hosting;
  StopStoreIfReplaced();
  if (server_ != nullptr) return own_endpoint_;
  if (config_.hosting == Hosting::kByFile) return LocateByFile(deadline);
  if (config_.hosting == Hosting::kAlone) {
    MUSTER_RETURN_IF_ERROR(StartStore(Ip::Loopback(), 0));
  } else if (config_.hosting == Hosting::kThis ||
             (config_.hosting == Hosting::kIfLocal && IsEndpointHere(deadline))) {
    MUSTER_RETURN_IF_ERROR(StartStoreAtEndpoint(deadline));
  }
  if (server_ != nullptr) return own_endpoint_;
  if (config_.port_count > 1) return FindAmongPorts(deadline);
  return config_.endpoint;
}

bool StoreLocator::IsEndpointHere(const Deadline& deadline) {
  const auto& [host, port] = config_.endpoint;
  const NameLeads leads = WhereNameLeads(host, ProbeDeadline(deadline));
  if (leads == NameLeads::kHere || leads == NameLeads::kToLoopback) return true;
  if (endpoint_is_elsewhere_) return false;
  if (leads != NameLeads::kElsewhere) return NamesAgree(host, HostName());
  // This host's own name may lead to an address that it once had. If a host answers there, even
  // with a refusal, the name is that host's.
  endpoint_is_elsewhere_ = !absl::EqualsIgnoreCase(host, HostName());
  if (endpoint_is_elsewhere_) return false;
  for (const Ip& ip : Resolve(host, ProbeDeadline(deadline)).value_or(std::vector<Ip>())) {
    const int error = muster::Connect(ip, port, ProbeDeadline(deadline)).error;
    if (error == 0 || error == ECONNREFUSED) endpoint_is_elsewhere_ = true;
  }
  return !endpoint_is_elsewhere_;
}

absl::Status StoreLocator::StartStore(const Ip& bind, uint16_t port) {
  ServerOptions options;
  options.bind = bind;
  options.port = port;
  options.port_flag = config_.port_flag;
  options.owner_job = config_.job;
  options.allow = config_.allow;
  const Token token = ChooseStoreToken(config_);
  options.token = token;
  options.member_token = member_token_;
  options.token_required = RequiresToken(config_);
  if (config_.hosting != RendezvousConfig::Hosting::kAlone) {
    if (!allowlist_) allowlist_.emplace(config_);
    options.may_apply = std::bind_front(&ApplicantAllowlist::Contains, &*allowlist_);
  }
  options.limits = HostedStoreLimits(config_.job_bytes);
  options.limits.silence = config_.silence_limit;
  // Only problems with callers are printed, since the store reports everything else to its members.
  options.log = [](const core::Event& event) {
    if (event.type == core::Event::Type::kCallerProblem) PrintWarning(event.text);
  };
  MUSTER_ASSIGN_OR_RETURN(server_, Server::Start(options));
  token_ = token.Text();
  own_endpoint_ = {(bind.is_wildcard() ? Ip::Loopback() : bind).ToString(), server_->port()};
  return absl::OkStatus();
}

absl::Status StoreLocator::StartStoreAtEndpoint(const Deadline& deadline) {
  const Ip local = config_.bind.is_wildcard() ? Ip::Loopback() : config_.bind;
  const auto a_store_is_there = [&] {
    return config_.port_count == 1 &&
           Identify(local, config_.endpoint.port, ProbeDeadline(deadline)).kind ==
               Identity::Kind::kStore;
  };
  // A store that is already there belongs to another launcher on this host, or is a `muster serve`,
  // so this node uses it. If it belongs to another job, it says so when this node calls it.
  if (a_store_is_there()) return absl::OkStatus();
  absl::Status status;
  for (int i = 0; i < config_.port_count; ++i) {
    status = StartStore(config_.bind, static_cast<uint16_t>(config_.endpoint.port + i));
    if (!absl::IsAlreadyExists(status)) return status;
  }
  return a_store_is_there() ? absl::OkStatus() : status;
}

absl::StatusOr<Endpoint> StoreLocator::FindAmongPorts(const Deadline& deadline) const {
  const auto [host, first] = config_.endpoint;
  Error error = RetryableError(
      absl::StrCat("cannot find the store of job ", Quoted(config_.job), " on ", host));
  const absl::StatusOr<std::vector<Ip>> ips = Resolve(host, ProbeDeadline(deadline));
  if (!ips.ok())
    return error.Note(absl::StrCat("the name does not resolve: ", ips.status().message()));
  MUSTER_ASSIGN_OR_RETURN(const std::string digest, DigestOfJob(config_.job));
  for (const Ip& ip : *ips) {
    for (auto port = first; port < first + config_.port_count; ++port) {
      const Identity identity = Identify(ip, port, ProbeDeadline(deadline));
      if (identity.job_digest == digest) {
        return Endpoint{ip.ToString(), port};
      }
      if (port == first) {
        error.Note(
            absl::StrCat(Endpoint{ip.ToString(), port}.ToString(), ": ", identity.description));
      }
      if (identity.connect_error == ETIMEDOUT) break;
    }
  }
  return error.Hint(absl::StrCat("node 0 hosts it on a port from ", first, " to ",
                                 first + config_.port_count - 1, ", once it has started"));
}

absl::StatusOr<Endpoint> StoreLocator::LocateByFile(const Deadline& deadline) {
  if (!file_) file_.emplace(config_.file);
  MUSTER_ASSIGN_OR_RETURN(const std::optional<RendezvousFile::Entry> entry, file_->Read());
  Error error = RetryableError("cannot reach the store that is named in " + Quoted(config_.file));
  if (const auto endpoint = entry ? FindStoreOf(*entry, deadline, error) : std::nullopt) {
    found_identity_ = entry->identity;
    // With this token a node that is training can take its place back at a store that has moved.
    const absl::StatusOr<Token> token = Token::Parse(entry->member_token, "");
    if (token.ok() && token->job() == config_.job && !RequiresToken(config_))
      token_ = token->Text();
    return *endpoint;
  }
  MUSTER_ASSIGN_OR_RETURN(const bool locked, file_->Lock());
  if (!locked)
    return error.Hint(
        "another node holds that file; check firewalls, and that it admits this host with --allow");

  member_token_ = Token::Random(config_.job);
  // Try the previous store's port first, since nodes that were waiting at that store still call it.
  if (!entry || !StartStore(config_.bind, entry->port).ok())
    MUSTER_RETURN_IF_ERROR(StartStore(config_.bind, 0));
  RendezvousFile::Entry own = {server_->identity(),
                               server_->port(),
                               {},
                               RequiresToken(config_) ? "" : member_token_->Text()};
  for (const Interface& interface : Interfaces()) {
    if (config_.bind.is_wildcard()) own.addresses.push_back(interface.ip.ToString());
  }
  own.addresses.push_back(own_endpoint_.host);
  const absl::Status written = file_->Write(
      own, [server = server_.get()](absl::Time until) { server->ConfirmAuthority(until); });
  if (!written.ok()) {
    server_.reset();
    return written;
  }
  return own_endpoint_;
}

}  // namespace muster::discovery
