// The launcher's handle on this node's worker processes in one attempt. It starts them through a
// keeper (see keeper.h), signals them, reports their exits and forwards their output.
//
// The Agent in run_attempt.cc owns it. Only the main thread may call it, except where noted.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/fd.h"
#include "base/system/child_process.h"
#include "launcher/descendant_processes.h"
#include "launcher/output_forwarder.h"
#include "launcher/worker_logs.h"

namespace muster::launcher {

struct WorkerSpec {
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;
};

class WorkerProcesses {
 public:
  // `shared_environment` applies to the keeper, and so to every worker, before each one's own.
  // `on_exit` is called once for each worker, on another thread, with waitpid()'s status.
  static absl::StatusOr<std::unique_ptr<WorkerProcesses>> Start(
      const std::vector<WorkerSpec>& specs, const EnvironmentChanges& shared_environment,
      WorkerStdio stdio, std::function<void(int local_rank, int status)> on_exit);
  // Kills the workers and their descendants that still run, unless they were released, and forwards
  // their last output.
  ~WorkerProcesses();

  // These two may be called on any thread.
  void Signal(int signal) const;
  void KillAll() const;

  const std::vector<int>& pids() const { return pids_; }
  std::vector<std::string> LastLinesOfStderr(int local_rank);

  // Leftovers are the workers' descendants that still run after the workers have exited, such as
  // an upload in the background. This waits for them to end, and returns those that have not by
  // `deadline`.
  std::vector<ProcessInfo> AwaitLeftovers(absl::Time deadline);
  // Sends SIGTERM to the leftovers that have not had it together with their worker.
  void TerminateLeftovers() const;
  // Lets the leftovers outlive this process. The keeper stays to forward their output.
  void ReleaseLeftovers();

 private:
  WorkerProcesses() = default;

  bool SendControl(uint8_t control) const;

  std::vector<size_t> stderr_routes_;
  std::optional<OutputForwarder> forwarder_;
  Fd socket_;
  std::optional<Child> keeper_;
  std::vector<int> pids_;
  std::thread listener_;
};

}  // namespace muster::launcher
