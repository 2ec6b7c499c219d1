// Watches this node's workers in one attempt. It keeps track of when they last made progress and
// how much they wait, answers the leader's questions about them, and prints the leader's diagnosis.
//
// An Attempt owns it, and shares it with its Peers.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/agent/context.h"
#include "launcher/agent/events.h"
#include "launcher/agent/store_contact.h"
#include "watch/stragglers.h"

namespace muster::launcher {

class NodeWatch {
 public:
  NodeWatch(Context& context, const StoreContact& store, const v1::NodeReport::Place& place);

  // Takes any event, and ignores those that are not for it.
  void On(const Event& event);
  // The answer comes later, from TakeAnswers().
  void Ask(const Question& question);
  std::vector<Answer> TakeAnswers() { return std::exchange(answers_, {}); }
  // Prints `stall` if it differs in kind or culprits from the last. An empty one ends the stall.
  void Show(const v1::Diagnosis& stall);

  Activity DescribeActivity() const;
  // Returns how long the workers have run, up to the start of any stall that they are in.
  absl::Duration HealthyTime(bool has_hung) const;
  // Returns the first failure of a worker that had the hook, which the leader should explain.
  const std::optional<watch::RankReport>& failure() const { return failure_; }
  // Returns what is known of a worker that has exited.
  watch::RankReport DescribeExit(const WorkerExited& exited) const;

 private:
  struct Worker {
    uint32_t pid = 0;
    std::optional<uint32_t> progress;
    absl::Duration idle_for;
    watch::WaitingMeter meter;
    std::optional<watch::Exit> exit;
  };

  void OnPolled(const WorkersPolled& polled);
  void OnInspected(const WorkersInspected& inspected);

  Context& context_;
  const StoreContact& store_;
  const uint32_t first_rank_;
  std::vector<Worker> workers_;
  bool has_started_ = false;
  absl::Time started_at_;
  absl::Time polled_at_;
  // It counts only the time that polls have covered, and so not a pause of the launcher itself.
  absl::Duration quiet_for_;
  std::optional<watch::RankReport> failure_;
  std::vector<Answer> answers_;
  v1::Diagnosis shown_;
  // When the stall that is shown began, on this node's clock.
  std::optional<absl::Time> stalled_at_;
};

}  // namespace muster::launcher
