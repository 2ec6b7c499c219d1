#include "client/session.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/network_interfaces.h"
#include "base/random.h"
#include "base/scheduler_job.h"
#include "base/socket.h"
#include "base/this_host.h"
#include "base/time.h"
#include "client/build_requests.h"
#include "client/proto_conversion.h"
#include "client/quiet_timer.h"
#include "proto/heartbeat.h"
#include "proto/lease.h"
#include "proto/messages.h"
#include "proto/operations.h"
#include "proto/validate.h"

namespace muster {
namespace {

constexpr absl::Duration kBackOffMin = absl::Milliseconds(20);
// This is well within kResumeGrace, so that a member reconnects before it counts as lost.
constexpr absl::Duration kBackOffMax = absl::Milliseconds(500);
// A store may take this long to answer the hello when thousands of clients connect at once.
constexpr absl::Duration kHelloTimeout = absl::Seconds(15);
constexpr absl::Duration kCancelPollInterval = absl::Milliseconds(50);
constexpr absl::Duration kGoodbyeTimeout = absl::Milliseconds(100);

// Returns the TLS context that the options and the environment ask for, or null if TLS is off.
absl::StatusOr<TlsContext> ChooseTls(const ClientOptions& options) {
  if (options.without_tls) return TlsContext();
  const auto choose = [](const std::string& given, const char* variable) {
    return given.empty() ? Env(variable).value_or("") : given;
  };
  const std::string ca = choose(options.tls_ca, kTlsCaVariable);
  const std::string certificate = choose(options.tls_cert, kTlsCertVariable);
  const std::string key = choose(options.tls_key, kTlsKeyVariable);
  if (!ca.empty()) return LoadTls(ca, certificate, key);
  if (certificate.empty() && key.empty()) return TlsContext();
  return UsageError("a TLS certificate was given, but no authority to check the store's against")
      .Hint("add --tls-ca or MUSTER_TLS_CA");
}

// Returns the job that the user or a scheduler named, if any. A scheduler's name is placed below
// the token's job.
std::optional<std::string> NamedJob(const ClientOptions& options,
                                    const std::optional<Token>& token) {
  if (!options.job.empty()) return options.job;
  if (std::optional<std::string> from_variable = Env("MUSTER_JOB")) return from_variable;
  const std::optional<std::string> job =
      SchedulersJobName(Variables::OfThisProcess(), ReadPodIdentity());
  return job && token ? token->Qualify(*job) : job;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Create(ClientOptions options, pid_t owner,
                                                         bool job_is_unnamed,
                                                         bool accepts_standby) {
  absl::StatusOr<std::vector<Endpoint>> stores = Endpoint::ParseList(
      options.address.empty() ? Env("MUSTER_ADDR").value_or("127.0.0.1") : options.address);
  if (stores.ok() && std::ranges::count(*stores, 0, &Endpoint::port) > 0) {
    stores = absl::Status(
        UsageError("port 0 cannot be dialled").Hint("use the address that `muster serve` printed"));
  }
  if (!stores.ok()) {
    if (!options.address.empty()) return stores.status();
    return Error(stores.status()).During("MUSTER_ADDR");
  }
  // A name that was read from a file often ends with a line break.
  if (!options.job.empty()) {
    absl::StripAsciiWhitespace(&options.job);
    if (options.job.empty()) return UsageError("the job's name is only white space");
  }
  MUSTER_ASSIGN_OR_RETURN(TokenLogin login, TokenLogin::Create(options));
  const std::optional<Token>& token = login.found().token;
  const std::optional<std::string> named = NamedJob(options, token);
  options.job = named.value_or(token && !token->job().empty() ? token->job() : kDefaultJob);
  const bool job_is_named = named && named != kDefaultJob && !job_is_unnamed;
  MUSTER_RETURN_IF_ERROR(ValidateName("job name", options.job));
  if (!options.on_progress)
    options.on_progress = [](const std::string& text) { PrintWaiting(text); };
  MUSTER_ASSIGN_OR_RETURN(v1::HelloRequest identity, MakeAttemptFields(options));
  identity.set_client_id(RandomHex(32));
  identity.set_job(options.job);
  identity.set_accepts_standby(accepts_standby && stores->size() == 1);
  MUSTER_ASSIGN_OR_RETURN(TlsContext tls, ChooseTls(options));
  return std::unique_ptr<Session>(new Session(std::move(options), *std::move(stores),
                                              std::move(tls), std::move(login), identity, owner,
                                              job_is_named));
}

Session::Session(ClientOptions options, std::vector<Endpoint> stores, TlsContext tls,
                 TokenLogin login, v1::HelloRequest identity, pid_t owner, bool job_is_named)
    : options_(std::move(options)),
      stores_(std::move(stores)),
      accepts_standby_(identity.accepts_standby()),
      tls_(std::move(tls)),
      pid_(getpid()),
      owner_(owner),
      job_is_named_(job_is_named),
      login_(std::move(login)),
      state_(std::move(identity), [this](const v1::Request& request) { stream_->Write(request); }),
      endpoint_(stores_.front()),
      thread_([this] { Run(); }) {}

Session::~Session() { Close(); }

bool Session::inherited() const { return getpid() != pid_; }

absl::Duration Session::TimeToClose() const {
  const Lock lock(mutex_);
  if (!has_joined_) return kGoodbyeTimeout;
  const absl::Time since = state_.connected() ? Now() : disconnected_at_;
  return std::max(kGoodbyeTimeout, Until(since + failover_time_));
}

void Session::Close() {
  if (inherited()) return;
  std::call_once(closed_, [this] {
    const absl::Duration timeout = TimeToClose();
    Lock lock(mutex_);
    if ((state_.connected() || timeout > kGoodbyeTimeout) && fatal_error_.ok()) {
      lock.unlock();
      v1::Request goodbye;
      goodbye.mutable_goodbye();
      SendAndAwait(std::move(goodbye), timeout, {[](const std::string& /*progress*/) {}, nullptr})
          .IgnoreError();
      lock.lock();
    }
    FailPermanently(absl::CancelledError("the client was closed"));
    lock.unlock();
    thread_.join();
  });
}

absl::StatusOr<v1::Reply> Session::Call(v1::Request request, Timeout timeout, const Hooks& hooks) {
  if (inherited()) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "this client belongs to the process from which this one was forked")
        .Hint(
            "gRPC does not survive fork(): start children with exec, or use the client in the "
            "parent");
  }
  const absl::Duration allowed = std::min(timeout.value_or(options_.timeout), kTimeoutMax);
  SetTimeout(request, allowed);
  if (!job_is_named_) MUSTER_RETURN_IF_ERROR(AddCommand(options_, request));
  MUSTER_RETURN_IF_ERROR(Validate(request));
  absl::StatusOr<v1::Reply> reply = SendAndAwait(std::move(request), allowed, hooks);
  if (reply.ok() && reply->has_warning()) PrintWarning(ToError(reply->warning()).Text());
  return reply;
}

absl::StatusOr<v1::Reply> Session::SendAndAwait(v1::Request request, absl::Duration timeout,
                                                const Hooks& hooks) {
  const bool is_quiet = options_.quiet_collectives && MutableCollectiveOf(request) != nullptr;
  const bool is_read_only = IsReadOnly(request);
  PendingCall pending = {Now() + timeout, request.has_goodbye(), !is_quiet};
  Lock lock(mutex_);
  if (!fatal_error_.ok()) return fatal_error_;
  const uint64_t id = state_.Start(std::move(request), pending.deadline, Now());
  pending_[id] = &pending;
  AwaitResult(pending, timeout, hooks, lock);
  pending_.erase(id);
  const bool was_sent = state_.Abandon(id);
  if (pending.result) return *std::move(pending.result);

  if (hooks.cancelled && hooks.cancelled()) return absl::CancelledError("cancelled");
  Error error(DescribeOutage(timeout, /*final=*/true));
  if (was_sent && !is_read_only) error.Note("the request was sent, so it may have been applied");
  return error;
}

void Session::Observe(Observer observer) {
  const Lock lock(mutex_);
  observer_ = std::move(observer);
  if (state_.connected())
    observer_.on_connected(state_.connection(), addresses_, local_address_, failover_time_);
}

void Session::Post(uint64_t connection, uint64_t tag, v1::Request request, absl::Time deadline) {
  const Lock lock(mutex_);
  if (!state_.connected() || connection != state_.connection()) return;
  posted_[state_.StartOnce(std::move(request), deadline, Now())] = tag;
}

void Session::AwaitResult(PendingCall& pending, absl::Duration timeout, const Hooks& hooks,
                          Lock& lock) {
  const absl::Time started = pending.deadline - timeout;
  const absl::Time give_up_at = pending.deadline + kDiagnosisWait;
  absl::Time next_check = started + kProgressInterval;
  std::string reported_summary;
  while (!pending.result && Now() < give_up_at) {
    std::string text;
    if (pending.progress) {
      text = std::string(ToStatus(*std::exchange(pending.progress, std::nullopt)).message());
    } else if (Now() >= next_check) {
      next_check = Now() + kProgressInterval;
      const std::string dial_error = !state_.connected() && dial_error_ ? dial_error_->summary : "";
      if (std::exchange(reported_summary, dial_error) != dial_error && !dial_error.empty() &&
          Now() < pending.deadline) {
        text = std::string(DescribeOutage(Until(pending.deadline), /*final=*/false).message());
      }
    } else {
      absl::Duration wait_time = Until(std::min(next_check, give_up_at));
      if (hooks.cancelled) wait_time = std::min(wait_time, kCancelPollInterval);
      pending.changed.wait_for(lock, absl::ToChronoNanoseconds(wait_time));
      if (!pending.result && hooks.cancelled && hooks.cancelled()) return;
    }
    if (text.empty()) continue;
    lock.unlock();
    (hooks.on_progress ? hooks.on_progress : options_.on_progress)(text);
    lock.lock();
  }
}

absl::Status Session::DescribeOutage(absl::Duration time, bool final) const {
  const std::string store =
      "the store at " + (state_.connected() ? endpoint_.ToString() : address());
  if (state_.connected() || !dial_error_) {
    return Error(absl::StatusCode::kUnavailable,
                 absl::StrCat(store, " gave no answer within ", DescribeDuration(time)))
        .Hint("check that its process is running and not stopped, and the network to its host");
  }
  return DescribeDialError().Note((final ? "gave up after " : "trying for another ") +
                                  DescribeDuration(time));
}

Error Session::DescribeDialError() const {
  const DialError dial_error = dial_error_.value_or(DialError{"the connection closed", "", ""});
  return Error(dial_error.code,
               absl::StrCat(state_.has_connected() ? "lost contact with" : "cannot reach",
                            " the store at ", address(), ": ", dial_error.summary))
      .Note(dial_error.note)
      .Hint(dial_error.hint)
      .CausedBy(dial_error.connect_error);
}

absl::Status Session::AwaitStore(absl::Duration timeout) {
  if (inherited()) return Call({}).status();
  Lock lock(mutex_);
  connected_or_failed_.wait_for(lock, absl::ToChronoNanoseconds(std::min(timeout, kTimeoutMax)),
                                [this] { return state_.connected() || !fatal_error_.ok(); });
  if (state_.connected() || !fatal_error_.ok()) return fatal_error_;
  return DescribeDialError();
}

void Session::FailPermanently(const absl::Status& error) {
  if (fatal_error_.ok()) fatal_error_ = error;
  finished_ = true;
  for (const auto& [id, pending] : pending_) {
    if (!pending->result) pending->result = fatal_error_;
    pending->changed.notify_one();
  }
  if (stream_ != nullptr) stream_->Cancel();
  wake_thread_.notify_one();
  connected_or_failed_.notify_all();
}

void Session::Run() {
  // Block all signals, so that the program's handlers run neither on this thread nor on those that
  // gRPC starts from it.
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);

  Dialer dialer(stores_, accepts_standby_, tls_, std::bind_front(&Session::OnDialError, this),
                [this] { return finished_.load(); });
  std::minstd_rand random(std::random_device{}());
  absl::Duration back_off = kBackOffMin;
  while (!finished_) {
    if (std::optional<Connection> connection = dialer.Dial()) {
      if (RunConnection(*std::move(connection), dialer)) back_off = kBackOffMin;
    }
    const absl::Duration pause = back_off * std::uniform_real_distribution(0.5, 1.0)(random);
    back_off = std::min(back_off * 2, kBackOffMax);
    Lock lock(mutex_);
    wake_thread_.wait_for(lock, absl::ToChronoNanoseconds(pause),
                          [this] { return finished_.load(); });
  }
}

void Session::OnDialError(DialError dial_error) {
  const Lock lock(mutex_);
  // A client that has connected before keeps trying whatever the error. It may be admitted again,
  // and giving up would lose its session.
  if (state_.has_connected()) dial_error.code = absl::StatusCode::kUnavailable;
  // A tentative error does not replace a definite one from an earlier try, which says more.
  if (!dial_error.tentative || !dial_error_ || dial_error_->tentative)
    dial_error_ = std::move(dial_error);
  if (dial_error_->code != absl::StatusCode::kUnavailable) FailPermanently(DescribeDialError());
  if (observer_.on_disconnected) observer_.on_disconnected(DescribeDialError());
}

bool Session::RunConnection(Connection connection, Dialer& dialer) {
  std::unique_ptr<Stream> stream =
      Stream::Open(std::move(connection.socket), connection.listed.ToString(), silence_limit_);
  Lock lock(mutex_);
  if (finished_) return false;
  stream_ = stream.get();
  lock.unlock();

  const absl::StatusOr<std::optional<v1::HelloReply>> hello_or_error =
      ExchangeHello(*stream, connection);
  const std::optional<v1::HelloReply> hello = hello_or_error.value_or(std::nullopt);
  // gRPC's keepalive settings are fixed when a connection opens. If the store's silence limit is
  // shorter than was assumed, drop this connection and open another with that limit.
  const absl::Duration limit = hello ? FromProto(hello->silence_limit()) : absl::ZeroDuration();
  std::optional<DialError> silence;
  if (limit >= kSilenceLimitMin && limit < silence_limit_) {
    silence_limit_ = limit;
  } else if (hello) {
    Resume(*hello, connection.reached);
    silence = ReadReplies(*stream, *hello, dialer);
  }

  lock.lock();
  stream_ = nullptr;
  if (silence) {
    dial_error_ = silence;
  } else if (state_.connected()) {
    FailRefusedCall();
  }
  if (state_.connected() && observer_.on_disconnected)
    observer_.on_disconnected(DescribeDialError());
  if (state_.connected()) disconnected_at_ = Now();
  state_.Disconnect();
  posted_.clear();
  if (!hello_or_error.ok() && !absl::IsUnavailable(hello_or_error.status()))
    FailPermanently(hello_or_error.status());
  const bool was_proxied = state_.is_proxied();
  lock.unlock();

  const std::string grpc_message = stream->Finish();
  // A store that is nearly full needs this connection's place to answer the diagnosis.
  stream.reset();
  connection.tunnel.reset();
  if (hello || finished_) return hello.has_value();
  dialer.PassOver();
  if (hello_or_error.ok()) {
    dialer.DiagnoseMissingHello(grpc_message, was_proxied);
  } else {
    const Error refusal(hello_or_error.status());
    OnDialError({refusal.headline(), absl::StrJoin(refusal.notes(), "; "), refusal.hint()});
  }
  return false;
}

std::optional<DialError> Session::ReadReplies(Stream& stream, const v1::HelloReply& hello,
                                              Dialer& dialer) {
  const absl::Duration interval = FromProto(hello.heartbeat_interval());
  HeartbeatMonitor monitor(HeartbeatMonitor::Side::kClient,
                           interval > absl::ZeroDuration() ? interval : absl::InfiniteDuration());
  absl::Time next_heartbeat = Now() + monitor.interval();
  const bool may_be_replaced = hello.has_lease() && !accepts_standby_;
  QuietTimer quiet(may_be_replaced ? FromProto(hello.lease()) : absl::InfiniteDuration(), Now());
  while (true) {
    if (std::optional<v1::Reply> reply = stream.Next(std::min(next_heartbeat, quiet.due()))) {
      monitor.OnMessage(reply->heartbeat().next_bytes());
      HandleReply(*std::move(reply));
      quiet.OnMessage(Now());
    } else if (stream.has_ended()) {
      return std::nullopt;
    } else if (Now() >= quiet.due()) {
      Lock lock(mutex_);
      const uint64_t term = state_.seen().term();
      const bool searches = quiet.step() == QuietTimer::Step::kSearch;
      if (!searches && state_.connected()) state_.AskForHeartbeat();
      lock.unlock();
      if (searches && dialer.FindsSuccessor(term)) {
        return DialError{"another store has taken over", "", ""};
      }
      quiet.FinishStep(Now());
    }
    if (Now() < next_heartbeat) continue;
    if (monitor.OnInterval()) return SilentBehindProxyError();
    next_heartbeat = Now() + interval;
    const Lock lock(mutex_);
    if (state_.connected()) state_.SendHeartbeat();
  }
}

void Session::FailRefusedCall() {
  const std::optional<SessionState::GivenUp> given_up = state_.NoteBrokenConnection();
  const auto refused = given_up ? pending_.find(given_up->id) : pending_.end();
  if (!given_up || refused == pending_.end() || refused->second->result) return;
  refused->second->result = given_up->error;
  refused->second->changed.notify_one();
}

absl::StatusOr<std::optional<v1::HelloReply>> Session::ExchangeHello(Stream& stream,
                                                                     const Connection& connection) {
  const absl::Time deadline = Now() + kHelloTimeout;
  const std::optional<std::string> challenge = stream.AwaitChallenge(deadline);
  if (!challenge) return std::nullopt;
  // A store that refuses the call at once sends its reason in place of a challenge.
  if (!challenge->empty()) {
    OnDialError({"it has accepted the connection, but has not answered yet",
                 "it may be waiting for its disk or for etcd", "its log says so if it is",
                 /*tentative=*/true});
    v1::Request hello = MakeHello(connection.local);
    const Lock lock(mutex_);
    MUSTER_RETURN_IF_ERROR(
        login_.Begin(stream, *challenge, *hello.mutable_hello()->mutable_login()));
    stream.Write(hello);
  }
  const std::optional<v1::Reply> reply = stream.Next(deadline);
  const Lock lock(mutex_);
  if (reply && reply->has_error()) return login_.AddTokenSource(ToStatus(reply->error()));
  if (!reply || !reply->has_hello() || challenge->empty()) return std::nullopt;
  MUSTER_RETURN_IF_ERROR(login_.Finish(stream, tls_ != nullptr, connection.listed.ToString()));
  if (stores_.size() > 1 && !state_.has_connected() && !reply->hello().has_lease()) {
    return UsageError(absl::StrCat("several stores are listed, but the one at ",
                                   connection.listed.ToString(), " shares its state with no other"))
        .Note("a job's processes could split between them")
        .Hint("list one store, or start them all with the same `--state etcd://...`");
  }
  state_.NoteCommit(*reply);
  return std::optional(reply->hello());
}

v1::Request Session::MakeHello(const SocketAddress& local_end) {
  const Ip& local = local_end.ip;
  std::vector<std::string> addresses;
  if (!local.is_loopback()) addresses.push_back(local.ToString());
  for (const Interface& interface : Interfaces()) {
    if (interface.ip != local && addresses.size() < kAddressesMax) {
      addresses.push_back(interface.ip.ToString());
    }
  }
  v1::Process process;
  process.set_host(HostName());
  process.set_pid(static_cast<uint32_t>(owner_));
  process.mutable_addresses()->Assign(addresses.begin(), addresses.end());

  const Lock lock(mutex_);
  addresses_ = std::move(addresses);
  local_address_ = local.is_loopback() ? "" : local.ToString();
  v1::Request request = state_.MakeHello(std::move(process));
  request.mutable_hello()->set_heartbeats(true);
  request.mutable_hello()->set_local_address(Endpoint{local.ToString(), local_end.port}.ToString());
  return request;
}

void Session::Resume(const v1::HelloReply& hello, const Endpoint& endpoint) {
  const Lock lock(mutex_);
  endpoint_ = endpoint;
  failover_time_ =
      hello.has_lease() ? FailoverTime(FromProto(hello.lease())) : absl::ZeroDuration();
  if (const absl::Status resumed = state_.Resume(hello, Now()); !resumed.ok())
    return FailPermanently(resumed);
  dial_error_.reset();
  connected_or_failed_.notify_all();
  if (observer_.on_connected)
    observer_.on_connected(state_.connection(), addresses_, local_address_, failover_time_);
}

void Session::HandleReply(v1::Reply reply) {
  const Lock lock(mutex_);
  state_.NoteCommit(reply);
  if (reply.has_heartbeat()) return state_.ReceiveHeartbeat(reply.heartbeat());
  if (reply.ping()) {
    // A bridge must not report its Python process as alive while that is stopped.
    if (IsStopped(owner_)) return;
    return state_.AnswerPing(stopping_);
  }
  // An error without an id means that the store could not even parse a request.
  if (reply.id() == 0 && reply.has_error()) return FailPermanently(ToStatus(reply.error()));
  if (!reply.membership().token().empty()) {
    login_.AdoptMemberToken(std::exchange(*reply.mutable_membership()->mutable_token(), ""));
  }
  if (!state_.Receive(reply)) return;
  if (const auto posted = posted_.find(reply.id()); posted != posted_.end()) {
    const uint64_t tag = posted->second;
    if (!reply.has_progress()) posted_.erase(posted);
    return observer_.on_reply(tag, std::move(reply));
  }
  const auto it = pending_.find(reply.id());
  if (it == pending_.end() || it->second->result) return;
  PendingCall& pending = *it->second;
  // The store closes the connection after a goodbye, and that must not cause a reconnect.
  if (pending.is_goodbye) finished_ = true;
  if (reply.has_progress()) {
    if (!pending.wants_progress) return;
    pending.progress = std::move(*reply.mutable_progress());
  } else if (reply.has_error()) {
    pending.result = ToStatus(reply.error());
  } else {
    has_joined_ |= reply.has_membership();
    pending.result = std::move(reply);
  }
  pending.changed.notify_one();
}

Endpoint Session::endpoint() const {
  const Lock lock(mutex_);
  return endpoint_;
}

std::vector<std::string> Session::addresses() const {
  const Lock lock(mutex_);
  return addresses_;
}

std::optional<Token> Session::token() const {
  const Lock lock(mutex_);
  return login_.accepted();
}

absl::StatusOr<std::string> Session::TokenFor(const std::string& job) const {
  const std::optional<Token> accepted = token();
  if (!accepted) return std::string(kNoToken);
  MUSTER_ASSIGN_OR_RETURN(const Token narrowed, accepted->ForJob(job));
  return narrowed.Text();
}

std::optional<Membership> Session::membership() const {
  const Lock lock(mutex_);
  return membership_;
}

void Session::set_membership(std::optional<Membership> membership) {
  const Lock lock(mutex_);
  membership_ = std::move(membership);
}

}  // namespace muster
