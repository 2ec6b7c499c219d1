#include "launcher/runtime/store_link.h"

#include "base/time.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kSessionCheckInterval = absl::Milliseconds(200);
constexpr absl::Duration kRefusalPause = absl::Seconds(1);
// At the default silence limit, the store answers a renewal more often than this.
constexpr absl::Duration kQuietTime = absl::Seconds(4);

}  // namespace

StoreLink::StoreLink(EventLoop& loop, discovery::StoreLocator& locator,
                     std::function<void(Event)> on_event)
    : loop_(loop),
      locator_(locator),
      on_event_(std::move(on_event)),
      job_(locator.config().job),
      thread_([this] { Run(); }) {}

StoreLink::~StoreLink() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
  lock.unlock();
  thread_.join();
}

void StoreLink::Call(CallStore call) {
  session_->Post(connection_, call.id, std::move(call.request), call.deadline);
}

void StoreLink::SwitchJob(std::string job) {
  const std::lock_guard lock(mutex_);
  job_ = std::move(job);
  changed_.notify_all();
}

void StoreLink::MarkStopping() {
  if (session_ != nullptr) session_->MarkStopping();
}

std::string StoreLink::Pause(absl::Duration time) {
  std::unique_lock lock(mutex_);
  if (!stopping_) changed_.wait_for(lock, absl::ToChronoNanoseconds(time));
  return job_;
}

void StoreLink::PostDisconnected(absl::Status reason) {
  loop_.Post([this, reason = std::move(reason)] { on_event_(StoreDisconnected{reason}); });
}

void StoreLink::Run() {
  const Deadline until_stopped = {absl::InfiniteFuture(), [this] { return stopping_.load(); }};
  const auto on_problem = [this](const Error& problem) {
    // The locator is still trying, so even a refusal is not final.
    Error waiting(absl::StatusCode::kUnavailable, problem.headline());
    for (const std::string& note : problem.notes()) waiting.Note(note);
    PostDisconnected(waiting.Hint(problem.hint()).CausedBy(problem.os_error()));
  };
  while (!stopping_) {
    const std::string job = Pause(absl::ZeroDuration());
    absl::StatusOr<std::unique_ptr<Session>> opened =
        locator_.OpenSession(job, until_stopped, on_problem);
    if (!opened.ok()) {
      PostDisconnected(opened.status());
      Pause(kRefusalPause);
      continue;
    }
    const std::shared_ptr<Session> session = *std::move(opened);
    Observe(session);
    Keep(*session, job);
    session->Close();
  }
}

void StoreLink::Observe(const std::shared_ptr<Session>& session) {
  const auto on_connected = [this, weak = std::weak_ptr(session),
                             server = std::weak_ptr(locator_.server())](
                                uint64_t connection, const std::vector<std::string>& addresses,
                                const std::string& local_address, absl::Duration failover_time) {
    loop_.Post([=, this] {
      const std::shared_ptr<Session> connected = weak.lock();
      if (connected == nullptr) return;
      const bool is_new = std::exchange(session_, connected) != connected;
      server_ = server;
      connection_ = connection;
      on_event_(StoreConnected{is_new, !server.expired(), addresses, local_address,
                               session_->address(), failover_time});
    });
  };
  session->Observe(
      {on_connected,
       [this](const absl::Status& reason) {
         // The client's hints are about `muster serve`.
         PostDisconnected(locator_.config().hosted_by_node() ? absl::Status(Error(reason).Hint(""))
                                                             : reason);
       },
       [this](uint64_t id, v1::Reply reply) {
         last_reply_ms_ = absl::ToUnixMillis(Now());
         loop_.Post([this, event = StoreReplied{id, std::move(reply)}] { on_event_(event); });
       }});
}

void StoreLink::Keep(Session& session, const std::string& job) {
  const Deadline until_stopped = {absl::InfiniteFuture(), [this] { return stopping_.load(); }};
  while (Pause(kSessionCheckInterval) == job && !stopping_) {
    locator_.StopStoreIfReplaced();
    const absl::Status status = session.AwaitStore(absl::ZeroDuration());
    // A connection to a host that is paused or gone takes long to fail.
    const bool is_quiet = Now() - absl::FromUnixMillis(last_reply_ms_) > kQuietTime;
    if (status.ok() && !(is_quiet && locator_.MayHaveMoved())) continue;
    if ((status.ok() || absl::IsUnavailable(status)) &&
        !locator_.HasMovedFrom(session.address(), until_stopped))
      continue;
    // A store that a node hosts may have given this one a token, which its successor may accept.
    if (session.token()) locator_.AdoptTokenOf(session).IgnoreError();
    return;
  }
}

}  // namespace muster::launcher
