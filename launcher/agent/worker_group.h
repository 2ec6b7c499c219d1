// This node's workers in one attempt: which have exited, which failure to report, and how they and
// the processes that they leave behind are stopped. An Attempt owns it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/rank_set.h"
#include "launcher/agent/context.h"
#include "launcher/agent/events.h"

namespace muster::launcher {

class WorkerGroup {
 public:
  WorkerGroup(Context& context, RankSet ranks) : context_(context), ranks_(std::move(ranks)) {}

  void Start(StartWorkers start);
  void On(const WorkersStarted& started);
  void On(const WorkerExited& exited);
  void On(const LeftoversFound& found) { leftovers_ = found.names; }
  void On(const WorkersGone& /*gone*/) { phase_ = Phase::kGone; }
  // Passes a signal on. A second Ctrl-C kills the workers at once.
  void On(const SignalReceived& signal);
  // Sends SIGTERM, unless the workers have had a stop signal, and SIGKILL after the grace period.
  // Workers that have not been started never will be. `cause` is for a message.
  void Stop(const std::string& cause);
  void Kill();
  // After the job has succeeded, lets leftover processes run on. If they cannot outlive the
  // launcher, it waits for them instead.
  void Release();
  void SetLeaseEnd(absl::Time lease_end) { lease_end_ = lease_end; }
  void Advance();

  // Whether Start() has been called, and whether it still may be.
  bool started() const { return started_; }
  bool may_start() const { return phase_ == Phase::kWaiting; }
  bool finished() const { return succeeded_.size() == ranks_.size(); }
  // Whether nothing runs that the next attempt should wait for.
  bool gone() const { return phase_ == Phase::kGone; }
  v1::NodeReport::Workers state() const;
  const RankSet& succeeded() const { return succeeded_; }
  const std::vector<int>& pids() const { return pids_; }
  // Returns the failure that ends the attempt, if there is one yet.
  const WorkerExited* FailureToReport();
  // Returns the local rank of the worker whose exit is described by `cause`, if there is one.
  std::optional<int> FindFailure(const std::string& cause) const;
  // The workers that have failed, with no sign that another rank was the cause. They have no host.
  const std::vector<v1::FailedWorker>& own_failures() const { return own_failures_; }
  const RankSet& killed_at_deadline() const { return killed_at_deadline_; }
  // Returns a note on the workers that were killed at the end of the grace period, or "".
  std::string DescribeKilledWorkers() const;
  // Returns when the workers are killed, once they have been asked to stop.
  absl::Time stop_deadline() const { return stop_deadline_; }

 private:
  enum class Phase { kWaiting, kStarting, kRunning, kGone };

  bool all_exited() const { return exited_.size() == ranks_.size(); }
  void BeginStop();
  void AdvanceStop();
  void AdvanceLeftovers();

  Context& context_;
  const RankSet ranks_;
  Phase phase_ = Phase::kWaiting;
  bool started_ = false;
  uint32_t world_size_ = 0;
  std::vector<int> pids_;
  // Signals wait here while the workers start.
  std::vector<SignalWorkers> unsent_signals_;
  absl::Time lease_end_;
  absl::Time keepers_lease_end_;
  RankSet exited_;
  RankSet succeeded_;
  std::optional<WorkerExited> failure_;
  std::vector<v1::FailedWorker> own_failures_;
  absl::Time report_failure_at_ = absl::InfiniteFuture();
  std::map<std::string, int> local_ranks_by_cause_;

  absl::Time stop_began_ = absl::InfiniteFuture();
  absl::Time stop_deadline_ = absl::InfiniteFuture();
  std::string stop_cause_;
  bool has_stop_signal_ = false;
  // Whether this launcher has had a stop signal of its own.
  bool was_signalled_ = false;
  bool announced_stop_ = false;
  bool must_kill_ = false;
  bool killed_ = false;
  RankSet killed_at_deadline_;
  std::string leftovers_;
  // When the leftovers are killed, once they have been told to stop or are being waited for.
  std::optional<absl::Time> leftover_deadline_;
};

}  // namespace muster::launcher
