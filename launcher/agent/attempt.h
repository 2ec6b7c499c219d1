// This node's part in one attempt, from being given a place until the next attempt replaces it. It
// holds the lease, starts and stops the workers, detects failed nodes, and proposes the ending.
//
// The Agent owns it, and asks it when to exit or to join again.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "launcher/agent/death_checker.h"
#include "launcher/agent/node_watch.h"
#include "launcher/agent/peers.h"

namespace muster::launcher {

class Attempt {
 public:
  // `placement` is the store's reply to a join. `failed_calls` is as for a Leader.
  Attempt(Context& context, StoreContact& store, const v1::Reply& placement,
          uint32_t& failed_calls);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  // Takes any event, and ignores those that are not for it.
  void On(const Event& event);
  // Takes the store's reply to a report or a renewal that was sent at `sent`.
  void OnStoreNews(const v1::RunState& state, absl::Time sent);
  void Advance();
  // Returns this node's state for the store, without the fields that are the same in every attempt.
  v1::NodeReport TakeReport();
  // Makes the reports say that this node takes part in no later attempt.
  void Leave();
  // Makes the reports carry what this node has concluded from the ending.
  void SetPlan(v1::RestartPlan plan);
  // Prints the ending, unless that has been done. The next attempt may start before it is
  // confirmed.
  void PrintEnding();
  void Close();

  const AttemptFacts& facts() const { return facts_; }
  const WorkerGroup& workers() const { return workers_; }
  // Returns how the attempt ends as far as this node knows, or nullopt while it runs.
  std::optional<v1::Ending> Ending() const;
  // Is like Ending(), with the rest of the proposal. The attempt must have one.
  v1::Proposal ResolvedProposal() const;
  // Whether the store has a later attempt, in which this node has no place.
  bool replaced() const { return replaced_; }
  // Whether a signal or an error of its own takes this node out of the job.
  bool must_leave() const { return stop_signal_ != 0 || !facts_.own_error.ok(); }
  // Returns whether the unfinished nodes are known to have been working a moment ago.
  bool HasWordOfOthers() const { return context_.now - peers_->LastWord() < facts_.lease(); }
  // Returns how the launcher exits if this attempt, which did not succeed, is its last.
  Exit Result() const;

 private:
  void OnFinding(const v1::Problem& finding);
  void RenewLease();
  void EndForLostLease();
  void DetectFailedNodes();
  void ProposeOwnEnding();
  // Completes the proposal, whoever made it, with what the restart policy says of it.
  void ApplyRestartPolicy();
  // Returns whether the workers should run on for a moment, to show whether they fail alike.
  bool AwaitsOwnFailure();
  // Returns whether another launcher has had a stop signal that may be on its way to this one.
  bool AwaitsOwnSignal();
  // How long the workers may take to be started.
  absl::Duration SetUpTime() const;
  // Whether the fork server is still importing, and there is time to wait for it.
  bool AwaitsPreloading();
  void StartWorkersIfReady();
  void AnnounceEnding();
  bool IsOwnWorkersFailure(const v1::Ending& ending) const;
  v1::NodeReport ReportOfPlace() const;
  v1::Proposal Departure(v1::Ending ending) const;
  v1::Proposal OwnLoss(std::string cause) const;
  v1::Ending EndingForStopSignal() const;
  // Returns whether another launcher could ever start an attempt without this one. If not, the
  // workers need no lease.
  bool HasRivals() const;
  std::string NameThisNode() const;
  std::string DescribeStopSignal() const;

  Context& context_;
  StoreContact& store_;
  AttemptFacts facts_;
  WorkerGroup workers_;
  NodeWatch watch_;
  const std::unique_ptr<Peers> peers_;
  DeathChecker death_checker_;

  // Workers may run until this time, and no attempt starts without this node before it.
  absl::Time lease_end_ = absl::InfinitePast();
  absl::Time stores_lease_end_ = absl::InfinitePast();
  // Why the lease has ended, if it has.
  std::optional<std::string> lost_lease_;
  int stop_signal_ = 0;
  bool replaced_ = false;
  bool leaving_ = false;

  // The nodes that any store has said have left. A store that has lost its state is told.
  RankSet left_;
  // Whether a store may have heard that this node's workers are gone, and an earlier store did.
  bool store_knows_stop_ = false;
  bool may_be_superseded_ = false;
  v1::NodeReport::Workers reported_state_ = v1::NodeReport::RUNNING;
  uint32_t reported_exits_ = 0;

  // When this node first knew of an ending, and how long its workers had run well by then.
  std::optional<absl::Time> proposed_at_;
  absl::Duration healthy_for_;
  std::optional<v1::RestartPlan> plan_;

  std::optional<absl::Time> finished_at_;
  bool announced_preloading_ = false;
  bool announced_finish_ = false;
  std::optional<absl::Time> ended_at_;
  std::string announced_cause_;
  std::string shown_notice_;
};

}  // namespace muster::launcher
