// A launcher's wait for a place in the job's next attempt, as a newcomer, a spare, or a member of
// an attempt that has ended. It decides when to ask again and when to give up.
//
// While an attempt runs without this node, it also checks that it can reach that attempt's node 0,
// so that the job is not restarted for a node that could not take part. The Agent owns it.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "launcher/agent/store_contact.h"

namespace muster::launcher {

class Joining {
 public:
  // `make_join` returns the request to send, each time that one is needed.
  Joining(Context& context, StoreContact& store, std::function<v1::JoinRequest()> make_join);

  // Takes any event, and ignores those that are not for it. Returns the store's reply if that gives
  // this node a place.
  const v1::Reply* On(const Event& event);
  // `is_in_run` says that this node is a member or a spare of the run that `state` describes.
  void OnStoreNews(const v1::RunState& state, bool is_in_run);
  void Advance();

  // Returns how the launcher should exit, once it should. OK means that the job has succeeded.
  const std::optional<absl::Status>& result() const { return result_; }
  bool reaches_leader() const { return reaches_leader_; }

 private:
  void OnError(const v1::Problem& problem);
  void OnLeaderFound(const LeaderFound& found);
  void AwaitStore();

  Context& context_;
  StoreContact& store_;
  const std::function<v1::JoinRequest()> make_join_;
  absl::Time started_;
  absl::Time deadline_;
  // The join that is under way, or zero, and its deadline.
  uint64_t call_ = 0;
  absl::Time call_deadline_;
  absl::Time next_call_ = absl::InfinitePast();
  bool asked_for_fallback_ = false;
  bool asked_as_part_of_run_ = false;
  // The node rank that this node asked for and gave up, since its join was refused.
  std::optional<uint32_t> given_up_rank_;
  // Whether the store's latest news is that this node's run has workers running, or members that
  // are about to join.
  bool run_is_working_ = false;
  // A launcher on an excluded host has said why it waits, and is in line for no attempt.
  bool is_excluded_ = false;
  std::string shown_outage_;
  std::string shown_refusal_;
  std::optional<absl::Status> result_;

  // The attempt whose leader is being tried, and the FindLeader that is under way, or zero.
  uint64_t tried_attempt_ = 0;
  std::optional<v1::LeaderInfo> leader_;
  uint64_t search_ = 0;
  absl::Time next_search_ = absl::InfinitePast();
  bool reaches_leader_ = false;
  // When the first try ended, and why the latest did, as long as all have failed.
  std::optional<absl::Time> unreachable_since_;
  absl::Status unreachable_;
  // When the store had last heard from the leader.
  absl::Time leader_heard_ = absl::InfinitePast();
};

}  // namespace muster::launcher
