// One job: its keys, its rendezvous, its latest attempt, and which session has which ranks.
//
// Its methods are defined in job.cc and in the files named job_*.cc, by topic. The JobTable owns
// it. Only the thread that calls the Store may use it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/types/span.h"
#include "server/core/collectives/guest_collectives.h"
#include "server/core/kv/key_listings.h"
#include "server/core/kv/key_space.h"
#include "server/core/kv/key_waits.h"
#include "server/core/launchers/launchers.h"
#include "server/core/rendezvous/attempt.h"
#include "server/core/rendezvous/rendezvous.h"
#include "server/core/torch/job_tcp_stores.h"

namespace muster::state {
class Assignment;
class Run;
}  // namespace muster::state

namespace muster::core {

class Job {
 public:
  // The ranks that one session acts for in one attempt.
  struct Assignment {
    std::shared_ptr<Attempt> attempt;
    RankSet ranks;
    // Whether the session is a worker that has attached to its launcher's rank, and so is not a
    // member itself.
    bool attached = false;
  };

  Job(Context& context, std::string name);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  Quota& quota() { return quota_; }
  KeySpace& keys() { return keys_; }
  KeyWaits& key_waits() { return key_waits_; }
  KeyListings& key_listings() { return key_listings_; }
  GuestCollectives& guest_collectives() { return guest_collectives_; }
  torch::JobTcpStores& torch() { return torch_; }
  Launchers& launchers() { return launchers_; }
  const Launchers& launchers() const { return launchers_; }
  const Rendezvous& rendezvous() const { return rendezvous_; }
  // Returns the world that the latest caller to wait in the rendezvous asked for.
  const v1::World& wanted_world() const { return wanted_world_; }
  void DismissJoiners(const v1::Problem& problem) { rendezvous_.FailAll(problem); }

  // Makes the caller wait for a place in the next attempt. If this returns a conflict, the call has
  // not been answered.
  std::optional<Conflict> Join(const Call& call, const v1::Request& request);
  // Lets the caller act for one rank of a member of the latest attempt, and answers the call.
  void Attach(const Call& call, const v1::AttachRequest& request);
  // Applies a report of `muster run`, and answers the call with the run's state.
  void Report(const Call& call, const v1::NodeReport& report);
  // These act on `attempt`, and tell its launchers if it has any.
  void EndAttempt(Attempt& attempt, const v1::Ending& ending);
  void SetNotice(Attempt& attempt, const v1::Problem& notice);
  // Returns the caller's assignment. If it has none, fails the call and returns null.
  const Assignment* RequireAssignment(const Call& call) const;
  // Records that `session` has EXITED or is LOST. A lost session keeps its assignment, so that it
  // can be told what happened if it returns.
  void Remove(const Session& session, v1::Presence how);
  // Drops the session's assignment, if it has one.
  void Forget(const Session& session);
  // Record that the session's link has closed, or that it has a new one. This matters only for a
  // member that supervises workers, which the others are told of at once.
  void MarkDisconnected(const Session& session);
  void MarkReconnected(const Session& session);

  // If both members and guests wait in collectives of that name, tells each side of the other.
  void NoteMixedCollectives(const std::string& name);

  // Returns which of this job's keys `session` sees.
  KeyView ViewOf(const Session& session) const;
  // Returns a refusal if `session` belongs to an attempt that has been replaced, and so may no
  // longer write `keys`. `view` is its ViewOf().
  std::optional<v1::Problem> RefuseLateWrite(const Session& session, const KeyView& view,
                                             absl::Span<const absl::string_view> keys) const;
  void ClearKeys();
  // Deletes the keys, ends the attempt, fails everything that waits, and answers the call. Without
  // `force`, a running job is refused.
  void Reset(const Call& call, bool force);

  // Makes an attempt, which becomes the job's latest.
  std::shared_ptr<Attempt> MakeAttempt(Attempt::Spec spec, const std::vector<Member>& members);
  absl::Status LoadAssignment(const state::Assignment& saved, const SessionPtr& session,
                              const std::shared_ptr<Attempt>& attempt);
  absl::Status LoadRun(const state::Run& saved);

  size_t CountConnectedMembers() const;
  v1::JobStatus Status(bool list_members) const;
  JobSummary Summarise() const;
  // Returns the processes that the status page shows. They are those of the attempt that is running
  // or forming, or else PyTorch's clients, the guests, or the members of the last attempt.
  std::vector<RankCell> RankCells() const;
  // Whether an attempt is running or forming, its members are still connected, or anyone waits.
  bool active() const;
  // Whether no client belongs to the job or waits for anything in it.
  bool unused() const;
  // Whether dropping the job would lose nothing but its history.
  bool idle() const;
  // Whether it has, or has had, anything that `muster status` could show.
  bool has_history() const { return attempt_ != nullptr || keys_.size() > 0; }
  // Whether launchers that come back would be told that their run has ended.
  bool remembers_runs() const { return launchers_.remembers_runs(); }
  // Returns the value of Options::history_key, or null.
  const std::string* FindHistoryValue() const;
  absl::Time last_used() const { return last_used_; }
  void MarkUsed() { last_used_ = context_.now; }

  void CheckInvariants(Invariants& invariants) const;

 private:
  // Gives a launcher its place back in an attempt that the store may have forgotten.
  void Restore(const Joiner& joiner);
  // Starts the next attempt if its roster is complete.
  void MaybeStart();
  // Returns the next attempt's roster, if it is complete and the launchers' leases allow it.
  // `continues_run` is set if it is the next attempt of the launchers' run.
  std::optional<Rendezvous::Roster> CloseRoster(bool& continues_run);
  void AnswerWithPlace(const Joiner& joiner, const RankSet& ranks);

  Launchers::Hooks MakeLauncherHooks();
  void OnRunEnded();
  absl::Status ApplyReport(const SessionPtr& session, const v1::NodeReport& report);
  // Makes the attempt that `report` describes the job's latest.
  void RestoreRun(const Session& session, const v1::NodeReport& report);
  // Ends the latest attempt if it runs, and stops it from holding up the next.
  void AbandonAttempt(const std::string& cause);
  // Answers a launcher's join, and returns true, if the launcher has no need to wait.
  bool AnswerLauncherAtOnce(const Joiner& joiner);
  // Tells `launchers_` of the attempt that has just been made from `roster`.
  void StartRunAttempt(const Rendezvous::Roster& roster);

  // Calls MaybeStart() from a timer, so that whatever is changing now has finished by then.
  void MaybeStartSoon();
  // Adds notes on the members that are gone, since one of them may have been meant to write a key.
  void AddFailedMembers(v1::Problem& problem) const;
  const Assignment* FindAssignment(const Session& session) const;
  // Passing nullopt removes the session's assignment.
  void SetAssignment(const Session& session, std::optional<Assignment> assignment);
  // Adds the session's process to members_by_process_, or removes it.
  void NoteMemberProcess(const Session& session, bool present);

  Context& context_;
  const std::string name_;
  absl::Time last_used_;
  Quota quota_;
  KeySpace keys_;
  KeyWaits key_waits_;
  KeyListings key_listings_{context_, keys_};
  torch::JobTcpStores torch_;
  GuestCollectives guest_collectives_;
  Launchers launchers_;
  Rendezvous rendezvous_;
  std::shared_ptr<Attempt> attempt_;
  // By the session's serial.
  absl::node_hash_map<uint64_t, Assignment> assignments_;
  // The serials of the sessions that have an assignment and have not gone, by their host and pid.
  absl::flat_hash_map<std::pair<std::string, uint32_t>, uint64_t> members_by_process_;
  Timer start_soon_;
  v1::World wanted_world_;
  // What AddFailedMembers() last said of the members that are gone.
  struct GoneMembers {
    uint64_t attempt_serial = 0;
    uint32_t ranks = 0;
    absl::Time described;
    v1::Problem details;
  };
  mutable GoneMembers gone_members_;
};

}  // namespace muster::core
