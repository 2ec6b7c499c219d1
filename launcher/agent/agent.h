// The launcher as a state machine, which takes events and returns actions. It makes every decision
// of `muster run`: when to join, to start and stop workers, to restart, and with what code to exit.
//
//   Agent agent(config, now);
//   for (const Action& action : agent.Step(Tick{}, now)) Perform(action);
//   WakeAt(agent.next_tick());
//
// It has no sockets, threads, processes or clock, so the same events at the same times always give
// the same actions. docs/run.md states the rules that it keeps, and docs/architecture.md how.
//
// The Runtime in launcher/runtime/ owns it and calls it from the event loop's thread. It is not
// thread-safe, and nor is anything that it owns.
#pragma once

#include <memory>
#include <optional>

#include "launcher/agent/attempt.h"
#include "launcher/agent/joining.h"
#include "launcher/agent/output_requests.h"
#include "launcher/agent/recovery.h"
#include "launcher/agent/spare.h"

namespace muster::launcher {

class Agent {
 public:
  Agent(AgentConfig config, absl::Time now);
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;

  // Handles `event`, and returns what the caller must do. `now` must never go back. After an Exit
  // it returns nothing.
  Actions Step(const Event& event, absl::Time now);
  // Returns when the agent next needs a Tick.
  absl::Time next_tick() const { return context_.next_tick; }

 private:
  // A report or a renewal that the store has yet to answer.
  struct PendingCall {
    // Zero if there is none.
    uint64_t id = 0;
    absl::Time sent;
    // When the next may be sent.
    absl::Time not_before = absl::InfinitePast();
  };

  void Handle(const Event& event);
  void OnReportReply(const v1::Reply& reply);
  void OnRenewReply(const v1::Reply& reply);
  void OnStoreNews(const v1::RunState& state, absl::Time sent);
  void BeginAttempt(const v1::Reply& placement);
  void DropAttempt();
  void BeginJoining();
  void ForgetCalls();

  // Decides, from the state of the attempt, whether to exit or to join again.
  void AdvanceAttempt();
  // Returns whether this node is done with an attempt that has ended and has no workers left here.
  bool HasRecovered();
  void AdvanceJoining();
  // Waits for the result of the job after this node's workers have succeeded.
  void AwaitOtherNodes();
  // Returns whether other nodes no longer need this one, which is on its way out.
  bool MayGo();
  // Returns whether the store has this node's last report, or cannot be waited for any longer.
  bool StoreIsInformed();
  Error DescribeLostStore(Error error) const;
  void Finish(Exit exit);

  void SendReport();
  void SendRenewal();
  v1::NodeReport MakeReport();
  v1::JoinRequest MakeJoin();
  absl::Duration lease() const;

  Context context_;
  StoreContact store_;
  const absl::Time started_;
  // This node's latest attempt. It is kept while the node waits for the next, unless it is
  // replaced.
  std::unique_ptr<Attempt> attempt_;
  std::optional<Recovery> recovery_;
  std::optional<Joining> joining_;
  Spare spare_{context_};
  OutputRequests output_requests_{context_, store_};
  // The latest known attempt of the run in which this node is a member or a spare.
  std::optional<v1::AttemptInfo> run_;
  uint32_t failed_calls_ = 0;

  PendingCall report_;
  PendingCall renewal_;
  uint64_t seen_version_ = 0;
  // The store's answer to the latest report on this connection, once it has answered one.
  std::optional<absl::Status> report_status_;
  bool renewal_says_reaches_leader_ = false;

  // When this node last knew that other nodes were working, while it waits for them.
  std::optional<absl::Time> others_worked_at_;
  std::optional<absl::Time> exit_began_;
  // Set once it has been decided to exit, which may be a moment before the action is returned.
  std::optional<Exit> exit_;
  bool exited_ = false;
};

}  // namespace muster::launcher
