// Watches the whole job from node 0. When every node has been quiet for --stall-warning, when a
// worker fails, or for `muster stacks`, it asks all the nodes about their workers. It publishes the
// diagnosis, and ends the attempt only for a failure, for a mistake in the script that it cannot
// get past, or for --hang-timeout.
//
// While the job moves it sends nothing: each node's Activity comes with its pings. The Leader owns
// it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/agent/node_watch.h"
#include "launcher/agent/peers.h"
#include "watch/groups.h"
#include "watch/script_mistakes.h"

namespace muster::launcher {

class JobWatch {
 public:
  // Sends a message to every follower that has a link, and returns their node ranks.
  using Broadcast = std::function<RankSet(const PeerMessage&)>;

  // `nodes` is in node-rank order.
  JobWatch(Context& context, StoreContact& store, AttemptFacts& facts, NodeWatch& own_node,
           const std::vector<NodeInfo>& nodes, Broadcast broadcast);

  void OnActivity(uint32_t node_rank, const Activity& activity);
  void OnFailure(uint32_t node_rank, const watch::RankReport& failure);
  void OnAnswer(uint32_t node_rank, const Answer& answer);
  void Advance();

  // Its kind is unspecified unless the job has stalled.
  const v1::Diagnosis& stall() const { return stall_; }
  bool has_failure() const { return failure_.has_value(); }
  void FillReport(v1::NodeReport& report) const;

 private:
  struct Node {
    std::string host;
    uint32_t first_rank;
    uint32_t rank_count;
  };
  // A question that has been put to all the nodes.
  struct Survey {
    uint64_t id;
    absl::Time deadline;
    // The nodes that have yet to answer.
    RankSet awaited;
    watch::Reports reports;
  };

  Survey Ask(Question question);
  bool IsOver(const Survey& survey) {
    return survey.awaited.empty() || context_.Due(survey.deadline);
  }
  void OnMistake(const std::optional<v1::Ending>& mistake);
  void AdvanceUnfilledWorld();
  void AdvanceFailure();
  void AdvanceStall();
  void JudgeStall(const watch::Reports& reports);
  void Publish(v1::Diagnosis stall);
  void AdvanceStragglers();
  void AdvanceStacks();
  // Returns for how long the job may be quiet before it is looked into.
  absl::Duration quiet_limit() const;

  Context& context_;
  StoreContact& store_;
  AttemptFacts& facts_;
  NodeWatch& own_node_;
  const Broadcast broadcast_;
  std::vector<Node> nodes_;

  // When any rank last made a call to a group or, if none waited for another, did other work.
  absl::Time progress_at_;
  absl::Time next_stall_survey_ = absl::InfinitePast();
  std::optional<Survey> stall_survey_;
  v1::Diagnosis stall_;

  watch::ScriptMistakeFinder mistakes_;
  // Since when the script has asked for ranks that no process has taken.
  std::optional<absl::Time> unfilled_since_;
  absl::Time next_unfilled_survey_;
  std::optional<Survey> unfilled_survey_;

  // The first failure that any node has reported, and when.
  std::optional<watch::RankReport> failure_;
  absl::Time failed_at_;
  absl::Time next_failure_survey_ = absl::InfinitePast();
  std::optional<Survey> failure_survey_;

  // In rank order.
  std::vector<std::optional<watch::WaitingShares>> shares_;
  bool has_new_shares_ = false;
  absl::Time next_straggler_search_ = absl::InfinitePast();
  std::vector<v1::Straggler> stragglers_;

  v1::StacksQuestion stacks_question_;
  std::optional<Survey> stacks_survey_;
};

}  // namespace muster::launcher
