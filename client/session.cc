#include "client/session.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <random>

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/time.h"
#include "client/convert.h"
#include "proto/messages.h"
#include "proto/operations.h"
#include "proto/validate.h"

namespace muster {
namespace {

constexpr absl::Duration kBackOffMin = absl::Milliseconds(20);
// Well within the store's grace for resuming.
constexpr absl::Duration kBackOffMax = absl::Milliseconds(500);
// A store that thousands are dialling at once may take this long to say hello.
constexpr absl::Duration kHelloTimeout = absl::Seconds(15);
// Less is not worth telling the store.
constexpr absl::Duration kWaitedMin = absl::Milliseconds(1);
constexpr absl::Duration kCancelPoll = absl::Milliseconds(50);
constexpr absl::Duration kGoodbyeTimeout = absl::Milliseconds(100);

// Null for none.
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

// The job that the user or Slurm named.
std::optional<std::string> NamedJob(const ClientOptions& options,
                                    const std::optional<Token>& token) {
  if (!options.job.empty()) return options.job;
  const std::optional<std::string> job = JobFromEnvironment();
  return job && token && !Env("MUSTER_JOB") ? token->Qualify(*job) : job;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Create(ClientOptions options, pid_t owner,
                                                         bool job_is_unnamed) {
  absl::StatusOr<Endpoint> endpoint = Endpoint::Parse(
      options.address.empty() ? Env("MUSTER_ADDR").value_or("127.0.0.1") : options.address);
  if (endpoint.ok() && endpoint->port == 0) {
    endpoint = absl::Status(
        UsageError("port 0 cannot be dialled").Hint("use the address that `muster serve` printed"));
  }
  if (!endpoint.ok()) {
    if (!options.address.empty()) return endpoint.status();
    return Error(endpoint.status()).During("MUSTER_ADDR");
  }
  MUSTER_ASSIGN_OR_RETURN(Login login, Login::Create(options));
  const std::optional<Token>& token = login.found().token;
  const std::optional<std::string> named = NamedJob(options, token);
  options.job = named.value_or(token && !token->job().empty() ? token->job() : kDefaultJob);
  const bool job_is_named = named && named != kDefaultJob && !job_is_unnamed;
  MUSTER_RETURN_IF_ERROR(ValidateName("job name", options.job));
  if (!options.on_progress)
    options.on_progress = [](const std::string& text) { PrintWaiting(text); };
  MUSTER_ASSIGN_OR_RETURN(const v1::HelloRequest attempt, DescribeAttempt(options));
  MUSTER_ASSIGN_OR_RETURN(TlsContext tls, ChooseTls(options));
  return std::unique_ptr<Session>(new Session(std::move(options), *std::move(endpoint),
                                              std::move(tls), std::move(login), attempt, owner,
                                              job_is_named));
}

Session::Session(ClientOptions options, Endpoint endpoint, TlsContext tls, Login login,
                 v1::HelloRequest attempt, pid_t owner, bool job_is_named)
    : options_(std::move(options)),
      endpoint_(std::move(endpoint)),
      tls_(std::move(tls)),
      client_id_(RandomHex(32)),
      pid_(getpid()),
      owner_(owner),
      job_is_named_(job_is_named),
      attempt_(std::move(attempt)),
      login_(std::move(login)),
      thread_([this] { Run(); }) {}

Session::~Session() { Close(); }

bool Session::inherited() const { return getpid() != pid_; }

void Session::Close() {
  if (inherited()) return;
  std::call_once(closed_, [this] {
    Lock lock(mutex_);
    if (greeted_ && fatal_.ok()) {
      lock.unlock();
      v1::Request goodbye;
      goodbye.mutable_goodbye();
      Exchange(std::move(goodbye), kGoodbyeTimeout, {}).IgnoreError();
      lock.lock();
    }
    FailForGood(absl::CancelledError("the client was closed"));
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
  absl::StatusOr<v1::Reply> reply = Exchange(std::move(request), allowed, hooks);
  if (reply.ok() && reply->has_warning()) PrintWarning(ToError(reply->warning()).Text());
  return reply;
}

absl::StatusOr<v1::Reply> Session::Exchange(v1::Request request, absl::Duration timeout,
                                            const Hooks& hooks) {
  Pending pending = {std::move(request), Now() + timeout};
  Lock lock(mutex_);
  if (!fatal_.ok()) return fatal_;
  const uint64_t id = ++last_id_;
  pending.request.set_id(id);
  pending_[id] = &pending;
  if (greeted_) Send(pending);
  Await(pending, timeout, hooks, lock);
  pending_.erase(id);
  if (pending.result) return *std::move(pending.result);

  if (greeted_) {
    v1::Request cancel;
    cancel.set_cancel(id);
    stream_->Write(cancel);
  }
  if (hooks.cancelled && hooks.cancelled()) return absl::CancelledError("cancelled");
  Error error(DescribeOutage(timeout, /*final=*/true));
  if (pending.sent && !IsReadOnly(pending.request)) {
    error.Note("the request was sent, so it may have been applied");
  }
  return error;
}

void Session::Await(Pending& pending, absl::Duration timeout, const Hooks& hooks, Lock& lock) {
  const absl::Time started = pending.deadline - timeout;
  const absl::Time give_up = pending.deadline + kDiagnosisWait;
  absl::Time next_look = started + kProgressInterval;
  std::string reported_obstacle;
  while (!pending.result && Now() < give_up) {
    std::string text;
    if (pending.progress) {
      text = std::string(ToStatus(*std::exchange(pending.progress, std::nullopt)).message());
    } else if (Now() >= next_look) {
      next_look = Now() + kProgressInterval;
      const std::string obstacle = !greeted_ && obstacle_ ? obstacle_->what : "";
      if (std::exchange(reported_obstacle, obstacle) != obstacle && !obstacle.empty() &&
          Now() < pending.deadline) {
        text = std::string(DescribeOutage(Until(pending.deadline), /*final=*/false).message());
      }
    } else {
      absl::Duration nap = Until(std::min(next_look, give_up));
      if (hooks.cancelled) nap = std::min(nap, kCancelPoll);
      pending.changed.wait_for(lock, absl::ToChronoNanoseconds(nap));
      if (!pending.result && hooks.cancelled && hooks.cancelled()) return;
    }
    if (text.empty()) continue;
    lock.unlock();
    (hooks.on_progress ? hooks.on_progress : options_.on_progress)(text);
    lock.lock();
  }
}

absl::Status Session::DescribeOutage(absl::Duration time, bool final) const {
  const std::string store = "the store at " + endpoint_.ToString();
  if (greeted_ || !obstacle_) {
    return Error(absl::StatusCode::kUnavailable,
                 absl::StrCat(store, " gave no answer within ", DescribeDuration(time)))
        .Hint("check that its process is running and not stopped, and the network to its host");
  }
  return DescribeObstacle().Note((final ? "gave up after " : "trying for another ") +
                                 DescribeDuration(time));
}

Error Session::DescribeObstacle() const {
  const Obstacle obstacle = obstacle_.value_or(Obstacle{"the connection closed", "", ""});
  return Error(obstacle.code,
               absl::StrCat(store_id_.empty() ? "cannot reach" : "lost contact with",
                            " the store at ", endpoint_.ToString(), ": ", obstacle.what))
      .Note(obstacle.note)
      .Hint(obstacle.hint)
      .CausedBy(obstacle.connect_error);
}

absl::Status Session::AwaitStore(absl::Duration timeout) {
  if (inherited()) return Call({}).status();
  Lock lock(mutex_);
  contact_changed_.wait_for(lock, absl::ToChronoNanoseconds(std::min(timeout, kTimeoutMax)),
                            [this] { return greeted_ || !fatal_.ok(); });
  if (greeted_ || !fatal_.ok()) return fatal_;
  return DescribeObstacle();
}

void Session::Send(Pending& pending) {
  pending.sent = true;
  const absl::Duration timeout = TimeoutOf(pending.request);
  if (const absl::Duration waited = timeout - Until(pending.deadline); waited > kWaitedMin) {
    *pending.request.mutable_waited() = ToProto(waited);
  }
  pending.request.mutable_acknowledged()->Assign(to_acknowledge_.begin(), to_acknowledge_.end());
  to_acknowledge_.clear();
  stream_->Write(pending.request);
}

void Session::FailForGood(const absl::Status& error) {
  if (fatal_.ok()) fatal_ = error;
  over_ = true;
  for (const auto& [id, pending] : pending_) {
    if (!pending->result) pending->result = fatal_;
    pending->changed.notify_one();
  }
  if (stream_ != nullptr) stream_->Cancel();
  wake_thread_.notify_one();
  contact_changed_.notify_all();
}

void Session::Run() {
  // The host program's signals are not for this thread, nor for those that gRPC starts from it.
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);

  Dialer dialer(endpoint_, tls_, std::bind_front(&Session::OnObstacle, this),
                [this] { return over_.load(); });
  std::minstd_rand random(std::random_device{}());
  absl::Duration back_off = kBackOffMin;
  while (!over_) {
    if (std::optional<Line> line = dialer.Dial()) {
      if (Converse(*std::move(line))) {
        back_off = kBackOffMin;
      } else if (!over_) {
        dialer.ExplainSilence();
      }
    }
    const absl::Duration pause = back_off * std::uniform_real_distribution(0.5, 1.0)(random);
    back_off = std::min(back_off * 2, kBackOffMax);
    Lock lock(mutex_);
    wake_thread_.wait_for(lock, absl::ToChronoNanoseconds(pause), [this] { return over_.load(); });
  }
}

void Session::OnObstacle(Obstacle obstacle) {
  const Lock lock(mutex_);
  // A client that has been in may get in again, and has too much to lose by giving up.
  if (!store_id_.empty()) obstacle.code = absl::StatusCode::kUnavailable;
  // What an earlier try established says more than what this one is still finding out.
  if (!obstacle.tentative || !obstacle_ || obstacle_->tentative) obstacle_ = std::move(obstacle);
  if (obstacle_->code != absl::StatusCode::kUnavailable) FailForGood(DescribeObstacle());
}

bool Session::Converse(Line line) {
  const std::unique_ptr<Stream> stream = Stream::Open(std::move(line.socket), silence_limit_);
  Lock lock(mutex_);
  if (over_) return false;
  stream_ = stream.get();
  lock.unlock();

  const absl::StatusOr<std::optional<v1::HelloReply>> greeting = Greet(*stream, line.local);
  const std::optional<v1::HelloReply> hello = greeting.value_or(std::nullopt);
  // gRPC fixes its pings when a connection opens, so a stricter store takes a second one.
  const absl::Duration limit = hello ? FromProto(hello->silence_limit()) : absl::ZeroDuration();
  if (limit >= kSilenceLimitMin && limit < silence_limit_) {
    silence_limit_ = limit;
  } else if (hello) {
    Resume(*hello);
    while (auto reply = stream->Next(absl::InfiniteFuture())) Deliver(*std::move(reply));
  }

  lock.lock();
  stream_ = nullptr;
  greeted_ = false;
  if (!greeting.ok() && !absl::IsUnavailable(greeting.status())) FailForGood(greeting.status());
  return hello.has_value();
}

absl::StatusOr<std::optional<v1::HelloReply>> Session::Greet(Stream& stream, const Ip& local) {
  const absl::Time deadline = Now() + kHelloTimeout;
  const std::optional<std::string> challenge = stream.AwaitChallenge(deadline);
  if (!challenge) return std::nullopt;
  // A store that refuses the call at once sends its reason in place of a challenge.
  if (!challenge->empty()) {
    v1::Request hello = MakeHello(local);
    const Lock lock(mutex_);
    MUSTER_RETURN_IF_ERROR(
        login_.Begin(stream, *challenge, *hello.mutable_hello()->mutable_login()));
    stream.Write(hello);
  }
  const std::optional<v1::Reply> reply = stream.Next(deadline);
  const Lock lock(mutex_);
  if (reply && reply->has_error()) return login_.Explain(ToStatus(reply->error()));
  if (!reply || !reply->has_hello() || challenge->empty()) return std::nullopt;
  MUSTER_RETURN_IF_ERROR(login_.Finish(stream, tls_ != nullptr, endpoint_.ToString()));
  return std::optional(reply->hello());
}

v1::Request Session::MakeHello(const Ip& local) {
  std::vector<std::string> addresses;
  if (!local.is_loopback()) addresses.push_back(local.ToString());
  for (const Interface& interface : Interfaces()) {
    if (interface.ip != local && addresses.size() < kAddressesMax) {
      addresses.push_back(interface.ip.ToString());
    }
  }
  v1::Request request;
  v1::HelloRequest& hello = *request.mutable_hello() = attempt_;
  hello.set_client_id(client_id_);
  hello.set_generation(++generation_);
  hello.set_job(options_.job);
  hello.mutable_process()->set_host(HostName());
  hello.mutable_process()->set_pid(static_cast<uint32_t>(owner_));
  hello.mutable_process()->mutable_addresses()->Assign(addresses.begin(), addresses.end());

  const Lock lock(mutex_);
  addresses_ = std::move(addresses);
  request.set_id(++last_id_);
  hello.set_store_id(store_id_);
  hello.set_recorded_generation(recorded_generation_);
  for (const auto& [id, pending] : pending_) hello.add_unanswered(id);
  to_acknowledge_.clear();
  return request;
}

void Session::Resume(const v1::HelloReply& hello) {
  const Lock lock(mutex_);
  if (!store_id_.empty() && !hello.resumed()) {
    return FailForGood(
        Error(absl::StatusCode::kDataLoss, "the store has forgotten this client")
            .Note("it was out of contact for too long, or its job was reset meanwhile")
            .Hint("make a new client, and join again"));
  }
  store_id_ = hello.store_id();
  recorded_generation_ = std::max(recorded_generation_, hello.recorded_generation());
  greeted_ = true;
  obstacle_.reset();
  contact_changed_.notify_all();
  for (const auto& [id, pending] : pending_) {
    if (!pending->result) Send(*pending);
  }
}

void Session::Deliver(v1::Reply reply) {
  const Lock lock(mutex_);
  if (reply.ping()) {
    if (IsStopped(owner_)) return;  // A bridge must not vouch for a process that is frozen.
    v1::Request pong;
    pong.mutable_pong()->set_stopping(stopping_);
    return stream_->Write(pong);
  }
  // Not about any request: the store could not even read one.
  if (reply.id() == 0 && reply.has_error()) return FailForGood(ToStatus(reply.error()));
  if (!reply.membership().token().empty()) {
    login_.TakeMemberToken(std::exchange(*reply.mutable_membership()->mutable_token(), ""));
  }
  if (!reply.has_progress()) to_acknowledge_.push_back(reply.id());
  const auto it = pending_.find(reply.id());
  if (it == pending_.end() || it->second->result) return;
  Pending& pending = *it->second;
  // After a goodbye the store hangs up, which must not be taken for a break.
  if (pending.request.has_goodbye()) over_ = true;
  if (reply.has_progress()) {
    if (options_.quiet_collectives && MutableCollectiveOf(pending.request) != nullptr) return;
    pending.progress = std::move(*reply.mutable_progress());
  } else if (reply.has_error()) {
    pending.result = ToStatus(reply.error());
  } else {
    pending.result = std::move(reply);
  }
  pending.changed.notify_one();
}

std::vector<std::string> Session::addresses() const {
  const Lock lock(mutex_);
  return addresses_;
}

std::optional<Token> Session::token() const {
  const Lock lock(mutex_);
  return login_.accepted();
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
