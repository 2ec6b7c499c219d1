// The launcher's handle on this node's worker processes in one attempt. It starts them through a
// keeper (see keeper.h), signals them, forwards their output, and turns what becomes of them into
// the Agent's events.
//
// The Runtime owns it. One thread at a time may call it. The destructor and ReleaseLeftovers() may
// block for as long as the console does.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/fd.h"
#include "base/system/child_process.h"
#include "launcher/agent/events.h"
#include "launcher/process/keeper.h"
#include "launcher/process/keeper.pb.h"
#include "launcher/process/output_forwarder.h"
#include "launcher/process/worker_failure.h"
#include "launcher/process/worker_logs.h"

namespace muster::launcher {

struct WorkerSpec {
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;
};

// Asks the fork server for a keeper as `keeper` describes it, with the workers of `request` as its
// children. Returns false if the server could not be asked.
using ForkWorkers = std::function<bool(const ChildOptions& keeper, const SpawnRequest& request)>;

struct WorkersToStart {
  // In local-rank order.
  std::vector<WorkerSpec> specs;
  int first_rank = 0;
  // The workers' interpreter, or the empty string under --no-python.
  std::string python;
  // Applies to the keeper, and so to every worker, before each one's own.
  EnvironmentChanges shared_environment;
  WorkerStdio stdio;
  // The socket that the keeper holds open, or -1.
  int peer_listener = -1;
  // The rest of what the keeper is told.
  SpawnRequest request;
  // If this is null or does not work, the workers are started afresh.
  ForkWorkers fork;
};

class WorkerProcesses {
 public:
  // Returns once all the workers have started. The calling thread must outlive the keeper's start.
  static absl::StatusOr<std::unique_ptr<WorkerProcesses>> Start(WorkersToStart workers);
  // Kills the workers and their descendants that still run, unless they were released, and forwards
  // their last output.
  ~WorkerProcesses();

  // Calls `on_event`, on another thread, with each event that follows a WorkersStarted.
  void Watch(std::function<void(Event)> on_event);
  // Returns once `on_event` is no longer called. Call it after WorkersGone, or before releasing.
  void StopWatching();

  void Send(KeeperCommand command) const;
  const std::vector<int>& pids() const { return pids_; }
  bool was_forked() const { return was_forked_; }
  // Returns how a worker failed. Call it only after its WorkerExited.
  const WorkerFailure& FailureOf(int local_rank) const {
    return failures_[static_cast<size_t>(local_rank)];
  }
  // Is like the destructor, but does not wait for a stdout that goes elsewhere than stderr.
  void KillAll();
  // Lets the processes that the workers left running, such as an upload in the background, outlive
  // this one. The keeper stays to forward their output.
  void ReleaseLeftovers();

 private:
  WorkerProcesses() = default;

  // Leaves `keeper_` empty if `fork` is given and does not work.
  absl::Status StartKeeper(ChildOptions options, const SpawnRequest& request,
                           const ForkWorkers& fork);
  void ReadEvents(const std::function<void(Event)>& on_event);
  WorkerExited DescribeExit(const KeeperEvent& event);
  // Waits for the keeper to exit, and kills what it has left behind if it was killed itself.
  void ReapKeeper();

  std::vector<size_t> stdout_routes_;
  std::vector<size_t> stderr_routes_;
  std::vector<WorkerFailure> failures_;
  std::optional<OutputForwarder> forwarder_;
  Fd socket_;
  std::optional<Child> keeper_;
  std::vector<int> pids_;
  bool was_forked_ = false;
  std::atomic<bool> watching_ = true;
  std::thread reader_;
};

}  // namespace muster::launcher
