// The store's record of one client, and of the requests that it has yet to answer.
//
// A client outlives its links. A reply that changed something is remembered until the client
// acknowledges it, so a request that is resent after a reconnect gets the old reply and applies
// once. A request that merely waits is withdrawn with its link, and resending it starts it again.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/core/common/context.h"
#include "server/core/kv/key_view.h"

namespace muster::state {
class Session;
}

namespace muster::core {

// A reply that clients have yet to acknowledge. All the members of a round share one.
struct CachedReply {
  // A large one gets a record of its own, under `saved_serial` if that is given.
  CachedReply(Context& context, SharedReply cached, uint64_t saved_serial = 0);

  const SharedReply reply;
  const Reservation reservation;
  // Zero unless it has a record.
  uint64_t serial = 0;
  PersistentRecord record;
};
using CachedReplies = std::map<uint64_t, std::shared_ptr<const CachedReply>>;

// How a request waits.
struct PendingWait {
  // Such as "at barrier `load`", for other waiters' diagnoses. It must outlive the wait. Null for a
  // wait that tells nothing about what the process is doing.
  const std::string* waiting = nullptr;
  // Makes the owner of the wait forget the call, without answering it.
  std::function<void()> withdraw;
  // Whether the wait goes on while the client has no link.
  bool outlives_link = false;
};

class Session {
 public:
  // `id` is the one that its session chose, or empty for a unary caller.
  Session(Context& context, uint64_t serial, std::string id, v1::Process process, std::string job,
          Rights rights = {});

  uint64_t serial() const { return serial_; }
  // That of the last hello that was accepted.
  uint64_t generation() const { return generation_; }
  const std::string& id() const { return id_; }
  const v1::Process& process() const { return process_; }
  const std::string& job() const { return job_; }
  // A unary caller has none: it cannot be pinged, and gets no progress.
  bool resumable() const { return !id_.empty(); }
  std::optional<LinkId> link() const { return link_; }
  // What its oldest telling wait is for, or the empty string.
  std::string waiting() const;

  uint64_t cached_reply_bytes() const;
  bool stopping() const { return stopping_; }
  void MarkStopping() { stopping_ = true; }
  // Those of its latest link, except that an applicant stops being one once it has had a place.
  const Rights& rights() const { return rights_; }
  void MarkPlaced() { rights_.applicant = false; }
  // Returns false if a link with `rights` may not take this client over.
  bool TakeRights(const Rights& rights);
  // What its latest hello said.
  const KeyView& view() const { return view_; }

  // Gives it a record, until End().
  void StartRecording();
  void End();
  void Load(state::Session& saved, const CachedReplies& by_serial);
  // Takes a hello into account, unless a later one has come already.
  bool Accept(const v1::HelloRequest& hello);

  void Connect(LinkId link) { link_ = link; }
  void Disconnect();

  // Returns whether `id` is new and should be handled. An answered one is answered again, and one
  // too many is refused.
  bool Begin(uint64_t id, bool cache_reply);
  void Acknowledge(uint64_t id) { cached_replies_.erase(id); }
  // Withdraws a waiting request and fails it with `problem`.
  void Abort(uint64_t id, const v1::Problem& problem);
  void AbortAll(const v1::Problem& problem);
  // Aborts the requests that a disconnect would withdraw, and that others can see.
  void AbortVisibleWaits(const v1::Problem& problem);
  // Sends something that is not a request's answer. Does nothing without a session and a link.
  void Notify(uint64_t id, SharedReply reply);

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
  const v1::Process process_;
  const std::string job_;
  bool stopping_ = false;
  Rights rights_;
  // Whether every link that it has had was an applicant's.
  bool only_applied_;
  KeyView view_;
  std::optional<LinkId> link_;
  std::map<uint64_t, Pending> pending_;
  uint64_t generation_ = 0;
  // By request id.
  CachedReplies cached_replies_;
  PersistentRecord record_;
};

using SessionPtr = std::shared_ptr<Session>;

// One request of one client. Whoever is handed a Call must answer it or park it.
class Call {
 public:
  Call(SessionPtr session, uint64_t id, absl::Time started)
      : client_(std::move(session)), id_(id), started_(started) {}

  const SessionPtr& session() const { return client_; }
  uint64_t id() const { return id_; }
  // When its caller began to wait, from which its timeout counts.
  absl::Time started() const { return started_; }

  void Answer(SharedReply reply) const { client_->Answer(id_, std::move(reply)); }
  void Answer(v1::Reply reply) const;
  // Answers with an empty reply.
  void Succeed() const;
  void Fail(v1::Problem problem) const;
  void Fail(const absl::Status& error) const;
  void StartWaiting(PendingWait wait) const;
  void Report(SharedReply progress) const { client_->Notify(id_, std::move(progress)); }

 private:
  SessionPtr client_;
  uint64_t id_;
  absl::Time started_;
};

SharedReply ErrorReply(v1::Problem problem);

// A request contradicts what `holder` said first. It is refused if the holder proves to be alive.
struct Conflict {
  SessionPtr holder;
  v1::Problem refusal;
  // Tells those who wait that the request was refused. May be empty. Call it at once or never.
  std::function<void(const v1::Problem& refusal)> on_refused = nullptr;
};

}  // namespace muster::core
