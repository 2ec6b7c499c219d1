// One attempt of a job: which member holds which ranks, what has become of each, and their
// collectives.
//
// An attempt runs until all its ranks are gone or a member ends it. It is kept after that for as
// long as any session that belonged to it, so that a process that is left over can be told why it
// is refused.
//
// The Job owns its latest attempt, and shares each attempt with the assignments in it. Only the
// thread that calls the Store may use it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/core/collectives/member_collectives.h"
#include "server/core/rendezvous/rank_placement.h"

namespace muster::state {
class Attempt;
class Member;
}  // namespace muster::state

namespace muster::core {

struct Member {
  RankSet ranks() const { return RankSet::Span(placement.rank, placement.rank_count); }

  SessionPtr session;
  Placement placement;
  absl::Duration hold_place;
  bool supervises = false;
  // This is ALIVE, EXITED or LOST. In an attempt that a launcher has restored, it is NOT_SEEN until
  // this member reconnects too.
  v1::Presence presence = v1::ALIVE;
  std::optional<absl::Time> gone_since = std::nullopt;
};

class Attempt {
 public:
  // What is fixed when the attempt starts.
  struct Spec {
    std::string job;
    uint64_t number = 0;
    std::string run_id;
    uint32_t restart_count = 0;
    v1::World world;
    std::map<std::string, std::string> agreed;
    std::string torch_prefix;
    // Identifies the attempt on disk. Unlike `number`, it is never used again.
    uint64_t serial = 0;
    // What the members run, if any of them said.
    v1::Command command = {};
    // The different values of its members' JoinRequest.work, up to a limit.
    std::set<std::string> works = {};
    // If the members are themselves workers of a launcher, this is the AttemptName() of that
    // launcher's attempt. They see and write keys under that name, so that joining hides nothing
    // from them.
    std::string launcher_attempt = {};
    // The first value of each name in its members' LauncherJoin.stated. It is not saved.
    std::map<std::string, std::string> stated = {};
  };

  // `may_be_replaced` is called whenever blocks_next() may have turned false.
  Attempt(Context& context, Quota& quota, Spec spec, const std::vector<Member>& members,
          std::function<void()> may_be_replaced);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  // Restores the rest of an attempt that was constructed from its saved spec and members.
  absl::Status Load(const state::Attempt& saved, const std::vector<state::Member>& members);
  MemberCollectives& collectives() { return collectives_; }

  const Spec& spec() const { return spec_; }
  uint32_t world_size() const { return world_size_; }
  uint32_t node_count() const { return node_count_; }
  // Returns the members by their first rank.
  const std::map<uint32_t, Member>& members() const { return members_; }
  // `rank` must be below world_size().
  const Member& MemberAt(uint32_t rank) const;
  uint32_t NodeRankOf(uint32_t rank) const { return MemberAt(rank).placement.node_rank; }
  std::map<uint32_t, std::string> HostsByNodeRank() const;
  v1::Membership MembershipOf(const RankSet& ranks) const;

  bool running() const { return !ending_; }
  bool failed() const { return ending_ && ending_->outcome() == v1::Ending::FAILED; }
  // Whether it runs and has lost no member.
  bool intact() const { return running() && lost_.empty(); }
  bool abandoned() const { return ending_ && ending_->abandoned(); }
  bool ends_run() const { return ending_ && ending_->last(); }
  // Whether the next attempt must wait, either for this one to end or for its members to join
  // again.
  bool blocks_next() const { return running() || !held_places_.empty(); }
  // Whether `member` still has a place in the job, which a newcomer could conflict with.
  bool HoldsPlace(const Member& member) const;
  // Returns why the holder of `rank` can no longer act in this attempt, or nullopt if it can.
  std::optional<v1::Problem> Refusal(uint32_t rank) const;

  // Answers `call` with State() once the version is above `seen_version`, or at the timeout.
  void Watch(const Call& call, uint64_t seen_version, absl::Duration timeout);
  void Attach(uint32_t rank, const SessionPtr& session);
  void Detach(uint32_t rank, const Session& session);
  void ReportExit(uint32_t rank);
  // Records that the member that holds `rank` has EXITED or is LOST.
  void Remove(uint32_t rank, v1::Presence how);
  // These two apply only to a member that supervises workers. It is shown as lost while it is
  // disconnected, but no collective fails. It may come back with a different session.
  void MarkDisconnected(uint32_t rank);
  void MarkReconnected(uint32_t rank, const SessionPtr& session);
  // Fails the collectives and tells the watchers. It does nothing if the attempt has ended already.
  void End(const v1::Ending& ending);
  // Takes back the attempt's ending, as when its launchers return after it was abandoned.
  void Reopen();
  // Makes `placement` a member of its own, if its ranks are among those of a member that has not
  // been seen. Returns whether there is now a member with exactly those ranks.
  bool SplitOff(const Placement& placement);
  // Lets the next attempt start without waiting for this one's members to join again.
  void ReleasePlaces();
  void SetQueued(uint32_t queued);
  void SetNotice(const v1::Problem& notice);

  v1::AttemptState State() const;
  // Adds what is known of `ranks` to the summary.
  void Explain(const RankSet& ranks, RankSummary& rank_summary) const;
  const RankSet& gone() const { return collectives_.gone(); }
  const RankSet& lost() const { return lost_; }
  // Returns a note for those who wait for the next attempt, while blocks_next() is true.
  std::string DescribeWhyNextMustWait() const;
  std::vector<v1::Problem> DescribeWaits() const { return collectives_.DescribeWaits(); }

  void CheckInvariants(Invariants& invariants) const;

 private:
  struct Watcher {
    Call call;
    Timer deadline;
  };

  void ExplainMember(const Member& member, RankSet ranks, RankSummary& rank_summary) const;
  Member& MutableMemberAt(uint32_t rank) { return std::prev(members_.upper_bound(rank))->second; }
  void RecordLoss(const Member& member);
  void MarkGone(const RankSet& ranks);
  // Raises the version, and answers the watchers.
  void Changed();
  SharedReply StateReply();
  void HoldPlaces();
  void MakeRecords();
  void MakeRecord(const Member& member);
  void MarkChanged(const Member& member) const;
  std::string Save() const;
  std::string Save(const Member& member) const;

  Context& context_;
  const Spec spec_;
  const std::function<void()> may_be_replaced_;
  absl::Time started_;
  std::map<uint32_t, Member> members_;
  uint32_t world_size_ = 0;
  uint32_t node_count_ = 0;

  // Workers that act for a member's rank.
  std::multimap<uint32_t, SessionPtr> attached_;
  // Ranks whose exit their member reported, and when.
  std::map<uint32_t, absl::Time> reported_exits_;
  RankSet lost_;
  // The ranks of supervising members that the store has given up on. Their workers may still be
  // running, so these ranks do not count as gone.
  RankSet absent_;
  std::string first_loss_;
  v1::Problem notice_;
  MemberCollectives collectives_;

  std::optional<v1::Ending> ending_;
  // First ranks of the members for whom the next roster waits.
  std::set<uint32_t> held_places_;
  Timer release_places_;

  uint64_t version_ = 1;
  uint32_t queued_ = 0;
  // Caches the reply that holds State(), until the version changes.
  SharedReply state_reply_;
  std::map<uint64_t, Watcher> watchers_;
  uint64_t watcher_serial_ = 0;

  PersistentRecord record_;
  // By first rank.
  std::map<uint32_t, PersistentRecord> member_records_;
};

}  // namespace muster::core
