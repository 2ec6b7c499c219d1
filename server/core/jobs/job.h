// One job: its keys, its lobby, its latest attempt, and which client belongs to which attempt.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "server/core/collectives/guest_collectives.h"
#include "server/core/kv/key_reads.h"
#include "server/core/kv/key_space.h"
#include "server/core/rendezvous/attempt.h"
#include "server/core/rendezvous/rendezvous.h"
#include "server/core/torch/job_tcp_stores.h"

namespace muster::state {
class Assignment;
}

namespace muster::core {

class Job {
 public:
  Job(Context& context, std::string name);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // Handles a valid request for this job, and may move its values out. If this returns a rivalry,
  // the call is unanswered and `request` unchanged.
  std::optional<Conflict> Handle(const Call& call, v1::Request& request);
  // `session` has EXITED or is LOST. A lost one keeps its seat, to be told so if it returns.
  void Remove(const Session& session, v1::Presence how);
  void Forget(const Session& session);
  // `session`'s link has closed, or it has a new one. This matters only if it supervises.
  void MarkDisconnected(const Session& session);
  void MarkReconnected(const Session& session);
  void ClearKeys();

  // For loading. The attempt made last is the job's latest.
  std::shared_ptr<Attempt> MakeAttempt(Attempt::Spec spec, const std::vector<Member>& members);
  absl::Status LoadAssignment(const state::Assignment& saved, const SessionPtr& session,
                              const std::shared_ptr<Attempt>& attempt);

  KeySpace& keys() { return keys_; }
  torch::JobTcpStores& torch() { return torch_; }
  const Rendezvous& rendezvous() const { return rendezvous_; }
  size_t CountConnectedMembers() const;

  v1::JobStatus Status(bool list_members) const;
  JobSummary Summarise() const;
  // Of the roster that runs or forms, else of PyTorch's clients, the guests or the last roster.
  std::vector<RankCell> RankCells() const;
  // Whether an attempt runs or forms, its members have yet to go, or anyone waits.
  bool active() const;
  // Whether nobody is in it or waits on it.
  bool unused() const;
  // Whether dropping the job would lose nothing but history.
  bool idle() const;
  // Whether it has, or has had, anything that `muster status` could show.
  bool has_history() const { return attempt_ != nullptr || keys_.size() > 0; }
  absl::Time last_used() const { return last_used_; }
  void MarkUsed() { last_used_ = context_.now; }

 private:
  struct Assignment {
    std::shared_ptr<Attempt> attempt;
    RankSet ranks;
    // Acts for a member's rank, and is no member itself.
    bool attached = false;
  };

  void Write(const Call& call, v1::Request& request);
  std::optional<Conflict> Join(const Call& call, const v1::Request& request);
  void Restore(const Joiner& joiner);
  void Attach(const Call& call, const v1::AttachRequest& request);
  void ActAsMember(const Call& call, v1::Request& request);
  void Reset(const Call& call, bool force);

  // Starts the next attempt if its roster is complete.
  void MaybeStart();
  // MaybeStart(), once whatever is changing now has finished.
  void MaybeStartSoon();
  void AddFailedMembers(v1::Problem& problem) const;
  const Assignment* FindAssignment(const Session& session) const;
  // Nothing takes the client's seat away.
  void SetAssignment(const Session& session, std::optional<Assignment> assignment);
  void NoteMemberProcess(const Session& session, bool present);
  KeyView ViewOf(const Session& session) const;
  // Why a client that has `view` may no longer make this write, if it may not.
  std::optional<v1::Problem> RefuseLateWrite(const Session& session, const KeyView& view,
                                             const v1::Request& request) const;
  void NoteKey(absl::string_view key, KeySpace::Change change);

  Context& context_;
  const std::string name_;
  absl::Time last_used_;
  Quota quota_;
  KeySpace keys_;
  KeyReads key_reads_;
  torch::JobTcpStores torch_;
  GuestCollectives guest_collectives_;
  Rendezvous rendezvous_;
  std::shared_ptr<Attempt> attempt_;
  // By the client's serial.
  absl::node_hash_map<uint64_t, Assignment> assignments_;
  // The serials of the seated clients that have not gone, by their host and pid.
  absl::flat_hash_map<std::pair<std::string, uint32_t>, uint64_t> members_by_process_;
  Timer start_soon_;
};

}  // namespace muster::core
