// One attempt's workers on this node, under their keeper.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/fd.h"
#include "base/system/child.h"
#include "launcher/descendants.h"
#include "launcher/output_pump.h"
#include "launcher/worker_logs.h"

namespace muster::launcher {

struct WorkerSpec {
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;
};

class Workers {
 public:
  // `shared_environment` applies to the keeper, and so to every worker, before each one's own.
  // `on_exit` is called once for each worker, on another thread, with waitpid()'s status.
  static absl::StatusOr<std::unique_ptr<Workers>> Start(
      const std::vector<WorkerSpec>& specs, const EnvironmentChanges& shared_environment,
      Wiring wiring, std::function<void(int local_rank, int status)> on_exit);
  // Unless they were released, kills whatever is left of them and of their descendants. Passes on
  // their last output.
  ~Workers();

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
  // Lets the leftovers outlive this process. The keeper stays to pass on their output.
  void ReleaseLeftovers();

 private:
  Workers() = default;

  bool SendOrder(uint8_t order) const;

  std::vector<size_t> stderr_routes_;
  std::optional<OutputPump> pump_;
  Fd socket_;
  std::optional<Child> keeper_;
  std::vector<int> pids_;
  std::thread listener_;
};

}  // namespace muster::launcher
