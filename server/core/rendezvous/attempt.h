// One closed roster: who holds which ranks, what has become of them, and their collectives.
//
// An attempt runs until its ranks are all gone or a member ends it. It is kept after that for as
// long as any client that belonged to it, so that a straggler can be told why it is refused.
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
  // ALIVE, EXITED or LOST; or NOT_SEEN, in a restored attempt.
  v1::Presence presence = v1::ALIVE;
  std::optional<absl::Time> gone_since = std::nullopt;
};

class Attempt {
 public:
  struct Spec {
    std::string job;
    uint64_t number = 0;
    std::string run_id;
    uint32_t restart_count = 0;
    v1::World world;
    std::map<std::string, std::string> agreed;
    std::string torch_prefix;
    // Unlike the number, it is never used again.
    uint64_t serial = 0;
    // What its members run, if any of them said.
    v1::Command command = {};
    // The different values of its members' JoinRequest.work, up to a limit.
    std::set<std::string> works = {};
    // If members are the workers of another job's launcher, the AttemptName() that they have there.
    // All members see and write keys under it, so that joining hides nothing from those workers.
    std::string launcher_attempt = {};
  };

  // `may_be_replaced` is called whenever blocks_next() may have turned false.
  Attempt(Context& context, Quota& quota, Spec spec, const std::vector<Member>& members,
          std::function<void()> may_be_replaced);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  // Completes an attempt that was made with the saved charter and members.
  absl::Status Load(const state::Attempt& saved, const std::vector<state::Member>& members);
  MemberCollectives& rounds() { return collectives_; }

  const Spec& spec() const { return spec_; }
  uint32_t world_size() const { return world_size_; }
  uint32_t node_count() const { return node_count_; }
  // By first rank.
  const std::map<uint32_t, Member>& members() const { return members_; }
  // `rank` must be below world_size().
  const Member& MemberAt(uint32_t rank) const;
  v1::Membership MembershipOf(const RankSet& ranks) const;

  bool running() const { return !ending_; }
  bool failed() const { return ending_ && ending_->outcome() == v1::Ending::FAILED; }
  bool intact() const { return running() && lost_.empty(); }
  bool abandoned() const { return ending_ && ending_->abandoned(); }
  bool ends_run() const { return ending_ && ending_->last(); }
  // Whether the next roster must wait: for this attempt's end, or for members to rejoin.
  bool blocks_next() const { return running() || !held_places_.empty(); }
  // Whether `member` still has a claim on this job that a newcomer could contradict.
  bool HoldsPlace(const Member& member) const;
  // Why the holder of `rank` can no longer act in this attempt, if it cannot.
  std::optional<v1::Problem> Refusal(uint32_t rank) const;

  void Watch(const Call& call, uint64_t seen_version, absl::Duration timeout);
  void Attach(uint32_t rank, const SessionPtr& session);
  void Detach(uint32_t rank, const Session& session);
  void ReportExit(uint32_t rank);
  // The member that holds `rank` has EXITED or is LOST.
  void Remove(uint32_t rank, v1::Presence how);
  // These two are for members that supervise. `session` may be another than the member had.
  void MarkDisconnected(uint32_t rank);
  void MarkReconnected(uint32_t rank, const SessionPtr& session);
  // Does nothing if it has ended already.
  void End(const v1::Ending& ending);
  // Stops waiting for members to rejoin.
  void ReleasePlaces();
  void SetQueued(uint32_t queued);
  void SetNotice(const v1::Problem& notice);

  v1::AttemptState State() const;
  void Explain(const RankSet& ranks, RankSummary& rank_summary) const;
  const RankSet& gone() const { return collectives_.gone(); }
  const RankSet& lost() const { return lost_; }
  // Why the next roster must wait.
  std::string DescribeHold() const;
  std::vector<v1::Problem> DescribeWaits() const { return collectives_.DescribeWaits(); }

 private:
  struct Watcher {
    Call call;
    Timer deadline;
  };

  void ExplainMember(const Member& member, RankSet ranks, RankSummary& rank_summary) const;
  Member& MutableMemberAt(uint32_t rank) { return std::prev(members_.upper_bound(rank))->second; }
  void RecordLoss(const Member& member);
  void MarkGone(const RankSet& ranks);
  void Changed();
  SharedReply StateReply();
  void HoldPlaces();
  void MakeRecords();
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
  // Of supervisors that the store has given up on. Their workers may live, so they are not gone.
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
  // State() for `version_`, once someone has asked.
  SharedReply state_reply_;
  std::map<uint64_t, Watcher> watchers_;
  uint64_t watcher_serial_ = 0;

  PersistentRecord record_;
  // By first rank.
  std::map<uint32_t, PersistentRecord> member_records_;
};

}  // namespace muster::core
