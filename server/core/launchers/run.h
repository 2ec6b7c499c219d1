// The latest attempt of a run of `muster run`, as its launchers report it. It renews their leases,
// keeps the first ending that any of them proposes, and decides whether another attempt may start.
//
// The run may go on to its next attempt only when all of these hold:
//
//   1. Some node has said that its workers are gone and did not all finish, so the job is not done.
//   2. An unfinished node is in contact, or no node's workers may still be running.
//   3. The store knows that no later attempt has started, which it may not after losing its state.
//   4. Every node has joined again, has left, or has outlived its lease (see proto/lease.h).
//
// A job's Launchers owns it. Only the thread that calls the Store may use it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/core/launchers/node_table.h"
#include "server/core/sessions/session.h"

namespace muster::state {
class Run;
}

namespace muster::core {

// What a run keeps from one attempt to the next.
struct RunHistory {
  // A member was left behind without being known to have left, so it may come back.
  bool has_outsiders = false;
  // Hashes of the launchers that have been members or spares.
  std::set<uint32_t> participants;
  // By host.
  std::map<std::string, v1::Exclusion> exclusions;
};

class Run {
 public:
  struct Hooks {
    // Is called when something has changed that one member should hear of, or all if `for_all`.
    std::function<void(bool for_all)> on_news;
    // Is called when the attempt ends, and again if it turns out to have finished after all.
    std::function<void()> on_ended;
    // Is called when the store gives up on the node that holds this rank.
    std::function<void(uint32_t rank)> on_silent;
  };

  // `is_latest` is false if the store learnt of the attempt from a launcher, and did not start it.
  Run(Context& context, const std::string& job, v1::AttemptInfo attempt, bool is_latest,
      RunHistory history, Hooks hooks);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  absl::Status Load(const state::Run& saved);

  const v1::AttemptInfo& attempt() const { return attempt_; }
  const NodeTable& nodes() const { return nodes_; }
  const std::optional<v1::Proposal>& ending() const { return ending_; }
  bool over() const { return ending_ && ending_->ending().last(); }
  bool succeeded() const { return ending_ && ending_->ending().outcome() == v1::Ending::FINISHED; }
  // Whether this store started the attempt, rather than learning of it from a launcher.
  bool started_here() const { return started_here_; }
  const std::set<std::string>& works() const { return works_; }
  const RunHistory& history() const { return history_; }
  bool all_workers_started() const { return all_workers_started_; }
  const RankSet& killed_ranks() const { return killed_ranks_; }
  // Says so if a stop signal has made a node leave.
  v1::Ending::Trigger left_for() const { return left_for_; }
  // Adds what node 0 last said of stalls and stragglers, unless the attempt has ended.
  void AddWatchStatus(v1::JobStatus& status) const;
  // Returns since when the run has been stalled or between attempts, if it is.
  std::optional<absl::Time> NoProgressSince() const;

  // Returns the attempt as `muster history` shows it.
  v1::AttemptRecord Describe() const;
  // Fills in the fields of `next` that follow from this attempt, which it replaces.
  void PassOn(v1::AttemptInfo& next) const;
  // Returns when the run was last known to go on, given that it no longer does.
  absl::Time LastActive() const { return stopped_at_.value_or(EndTime()); }
  void SetHosts(std::vector<std::string> hosts);
  // A warning about the attempt's nodes, which each gets with its place. It is not saved.
  void SetWarning(std::optional<v1::Problem> warning) { warning_ = std::move(warning); }
  const std::optional<v1::Problem>& warning() const { return warning_; }
  // Adds a line to the attempt's history, which keeps the last few.
  void AddNote(std::string note);
  void Exclude(const v1::Exclusion& exclusion);
  void Readmit(const std::string& host, const std::string& reason);
  // Takes over the exclusions of an earlier store from a report. Returns whether any was new.
  bool RestoreExclusions(const v1::NodeReport& report);
  // Returns whether this plan is the suspect's, and is new. The caller must then carry it out.
  bool TakePlan(const v1::RestartPlan& plan);
  // Call this before the next attempt may start, since it would leave the awaited nodes behind.
  void NoteAwaitedAsOutsiders() {
    history_.has_outsiders = history_.has_outsiders || !nodes_.awaited().empty();
  }

  // Applies a report, which must have a place in this attempt. `spares` is how many are waiting.
  void Apply(const Session& session, const v1::NodeReport& report, uint32_t spares);
  // Records that the store has heard from a node. Returns whether its lease is renewed.
  bool Renew(uint32_t node_rank);
  void Disconnect(uint32_t node_rank);
  void SetJoining(uint32_t node_rank, bool joining);
  // Ends the attempt, unless it has ended already.
  void End(v1::Proposal ending);
  // Ends the run, even if the attempt has ended in a way that would have let it go on.
  void Stop(v1::Ending ending);
  // Tells the nodes not to pause before the next attempt. This one must have ended.
  void SkipDelay();
  void SetNotice(const v1::Problem& notice);
  // Records that some launcher knows of a later attempt of this run.
  void MarkSuperseded() { superseded_ = true; }

  // Returns whether this launcher is new to the run.
  bool AddParticipant(const Session& session, const v1::NodeReport& report);
  // Returns whether the scheduler started this launcher for the launch that this run belongs to.
  bool IsOfSameLaunch(const v1::NodeReport& report) const;

  // Returns when the run's next attempt may start, or the infinite future unless conditions 1 to 3
  // above hold.
  absl::Time NextAttemptAllowedAt() const;
  // Returns when all the workers of an attempt that has ended are certain to be gone.
  absl::Time WorkersGoneAt() const;
  // Returns when launchers that are new to the job may start a run of their own.
  absl::Time NewRunAllowedAt() const;
  // Says why neither may start yet. Returns nullopt if that is because the attempt is running.
  std::optional<v1::Problem> DescribeObstacle() const;

  // Fills in the fields that every launcher gets, and those that only `node_rank` should.
  void FillState(std::optional<uint32_t> node_rank, v1::RunState& state) const;
  // Returns the node that gets the full state, and checks on nodes that have disconnected.
  std::optional<uint32_t> checker() const;

 private:
  bool IsLatest() const;
  void ApplyNewsOfOthers(const v1::NodeReport& report);
  void ApplyWatchNews(const v1::NodeReport& report);
  void OnNodeChanged(uint32_t node_rank);
  absl::Time EndTime() const;
  // Returns the nodes on which a worker failed by itself as the one that ended the attempt did.
  const RankSet& FailedAlike() const;
  // Returns how the attempt itself ended, which a later `muster stop` does not change.
  const v1::Ending& OwnEnding() const;
  std::string ListHosts() const;
  std::string Save() const;

  Context& context_;
  const std::string job_;
  const v1::AttemptInfo attempt_;
  const Hooks hooks_;
  RunHistory history_;
  bool started_here_;
  // A lease that still held has shown that this attempt is the latest.
  bool is_latest_;
  // These two rule out the other proof, which is that every node is accounted for.
  bool may_be_superseded_ = false;
  bool superseded_ = false;
  NodeTable nodes_;
  // No lease that the nodes gave each other began after this.
  absl::Time last_word_ = absl::InfiniteFuture();
  // Since when no node has been in contact.
  std::optional<absl::Time> quiet_since_;
  std::optional<v1::Proposal> ending_;
  absl::Time ended_at_;
  // When `muster stop` came, and how the attempt had ended by then, if it had.
  std::optional<absl::Time> stopped_at_;
  std::optional<v1::Ending> ending_before_stop_;
  std::optional<v1::RestartPlan> plan_;
  // In Slurm's notation. It is empty if this store did not start the attempt.
  std::string hosts_;
  std::vector<std::string> notes_;
  bool all_workers_started_ = false;
  // The nodes that have each of NodeReport.failure_digests.
  std::map<uint32_t, RankSet> nodes_by_digest_;
  v1::Ending::Trigger left_for_ = v1::Ending::TRIGGER_UNSPECIFIED;
  // The hosts that this store has taken back, which a node's older report must not exclude again.
  std::set<std::string> readmitted_;
  RankSet killed_ranks_;
  // Whether the launchers have been told that no node in contact is still working.
  bool all_have_stopped_ = false;
  std::optional<v1::LeaderInfo> leader_;
  v1::Problem notice_;
  std::optional<v1::Problem> warning_;
  std::optional<v1::Diagnosis> stall_;
  absl::Time stalled_at_;
  google::protobuf::RepeatedPtrField<v1::Straggler> stragglers_;
  RankSet unreachable_;
  v1::Problem first_unreachable_;
  // The different values of the members' `work`, up to a limit.
  std::set<std::string> works_;
  std::string launch_id_;
  PersistentRecord record_;
};

}  // namespace muster::core
