// The store's record of one client, and of the requests that it has yet to answer.
//
// A session outlives its links. The reply to a request that changed something is cached until the
// client acknowledges it. If the client reconnects and resends that request, it gets the cached
// reply, so the request applies once. A request that merely waits is withdrawn when its link
// closes, and resending it starts it again.
//
// The SessionTable and the calls that wait share ownership of a Session. A unary call gets a
// Session too, which lasts only for that call. Only the thread that calls the Store may use it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/core/common/attempt_scope.h"
#include "server/core/common/context.h"

namespace muster::state {
class Session;
}

namespace muster::core {

// A reply that clients have yet to acknowledge. All the members of a round share one.
struct CachedReply {
  // A large reply gets a record of its own on disk. `saved_serial` is that record's, when loading.
  CachedReply(Context& context, SharedReply cached, uint64_t saved_serial = 0);

  const SharedReply reply;
  const Reservation reservation;
  // Zero unless the reply has a record of its own.
  uint64_t serial = 0;
  PersistentRecord record;
};
using CachedReplies = std::map<uint64_t, std::shared_ptr<const CachedReply>>;

// Describes how a request waits, and how it can be stopped.
struct PendingWait {
  // What the process waits for, such as "at barrier `load`", for the diagnoses that other processes
  // get. The text must outlive the wait. It is null if the wait says nothing of what the process is
  // doing.
  const std::string* waiting = nullptr;
  // Makes whatever holds the call forget it, without answering it.
  std::function<void()> withdraw = nullptr;
  // Whether the wait goes on while the client has no link.
  bool outlives_link = false;
  // Whether the answer comes with a later command, so that nothing in the core holds the call.
  bool awaits_command = false;
};

class Session {
 public:
  // `id` is the one that the client chose, or is empty for a unary call.
  Session(Context& context, uint64_t serial, std::string id, v1::Process process, std::string job,
          Rights rights = {});

  uint64_t serial() const { return serial_; }
  const std::string& id() const { return id_; }
  const v1::Process& process() const { return process_; }
  // Returns the host name that the client gave, which Rename() leaves as it is.
  const std::string& given_host() const { return given_host_; }
  // Changes what the store calls the client's host.
  void Rename(std::string host) { process_.set_host(std::move(host)); }
  const std::string& job() const { return job_; }
  // Returns false for a unary call, which cannot reconnect, be pinged or get progress reports.
  bool resumable() const { return !id_.empty(); }
  std::optional<LinkId> link() const { return link_; }
  // Returns the PendingWait::waiting of its oldest request that has one, or the empty string.
  std::string waiting() const;

  uint64_t cached_reply_bytes() const;
  bool stopping() const { return stopping_; }
  void MarkStopping() { stopping_ = true; }
  // Returns the rights of its latest link. An applicant stops being one once it has had a place.
  const Rights& rights() const { return rights_; }
  void MarkPlaced() { rights_.applicant = false; }
  // Takes the rights of a link that resumes this session. Returns false if that link may not do so.
  bool TakeRights(const Rights& rights);
  // Returns the attempt that its latest hello named.
  const AttemptScope& scope() const { return scope_; }

  // Keeps a record of the session on disk, until End().
  void StartRecording();
  // Fails its waiting requests, and drops its cached replies and its record.
  void End();
  void Load(state::Session& saved, const CachedReplies& by_serial);
  // Applies a hello. Returns false, and does nothing, if a later hello has come already.
  bool Accept(const v1::HelloRequest& hello);

  void Connect(LinkId link) { link_ = link; }
  // Withdraws the requests that do not outlive their link.
  void Disconnect();

  // Returns whether request `id` is new and should be handled. If it was answered before, this
  // sends the cached reply. If the session has too many requests under way, this refuses it.
  bool Begin(uint64_t id, bool cache_reply);
  void Acknowledge(uint64_t id) { cached_replies_.erase(id); }
  // Withdraws a waiting request and fails it with `problem`.
  void Abort(uint64_t id, const v1::Problem& problem);
  void AbortAll(const v1::Problem& problem);
  // Aborts the requests that hold a place which another process could want, and that a disconnect
  // would withdraw. A join is one.
  void AbortVisibleWaits(const v1::Problem& problem);
  // Sends a message that is not a request's final answer, such as a ping. It does nothing unless
  // the session is resumable and connected.
  void Notify(uint64_t id, SharedReply reply);

  void CheckInvariants(Invariants& invariants) const;

 private:
  friend class Call;

  struct Pending {
    bool cache_reply = false;
    PendingWait wait;
  };

  void Answer(uint64_t id, SharedReply reply);
  void Withdraw(uint64_t id);
  std::string Save() const;

  Context& context_;
  const uint64_t serial_;
  const std::string id_;
  v1::Process process_;
  const std::string given_host_ = process_.host();
  const std::string job_;
  bool stopping_ = false;
  Rights rights_;
  // Whether every link that it has had was an applicant's.
  bool only_applied_;
  AttemptScope scope_;
  std::optional<LinkId> link_;
  std::map<uint64_t, Pending> pending_;
  uint64_t generation_ = 0;
  // The replies that the client has yet to acknowledge, by request id.
  CachedReplies cached_replies_;
  PersistentRecord record_;
};

using SessionPtr = std::shared_ptr<Session>;

// One request of one session. Whoever is handed a Call must answer it, or keep it and call
// StartWaiting().
class Call {
 public:
  Call(SessionPtr session, uint64_t id, absl::Time started)
      : session_(std::move(session)), id_(id), started_(started) {}

  const SessionPtr& session() const { return session_; }
  uint64_t id() const { return id_; }
  Invariants::RequestKey key() const { return {session_->serial(), id_}; }
  // Returns when the caller began to wait. Its timeout counts from then.
  absl::Time started() const { return started_; }

  void Answer(SharedReply reply) const { session_->Answer(id_, std::move(reply)); }
  void Answer(v1::Reply reply) const;
  // Answers with an empty reply.
  void Succeed() const;
  void Fail(v1::Problem problem) const;
  void Fail(const absl::Status& error) const;
  void StartWaiting(PendingWait wait) const;
  void Report(SharedReply progress) const { session_->Notify(id_, std::move(progress)); }

 private:
  SessionPtr session_;
  uint64_t id_;
  absl::Time started_;
};

SharedReply ErrorReply(v1::Problem problem);

// Says that a request contradicts what `holder` said first, as when both claim rank 0. The request
// is refused if the holder proves to be alive.
struct Conflict {
  SessionPtr holder;
  v1::Problem refusal;
  // Tells the processes that wait that the request was refused. It may be null. It refers to state
  // that may change, so call it at once or never.
  std::function<void(const v1::Problem& refusal)> on_refused = nullptr;
};

}  // namespace muster::core
