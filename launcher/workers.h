// One attempt's workers on this node, under their keeper.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/child.h"
#include "base/fd.h"
#include "launcher/output_pump.h"
#include "launcher/worker_logs.h"

namespace muster::launcher {

struct WorkerSpec {
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;
};

class Workers {
 public:
  // `on_exit` is called once for each worker, on another thread, with waitpid()'s status.
  static absl::StatusOr<std::unique_ptr<Workers>> Start(
      const std::vector<WorkerSpec>& specs, Wiring wiring,
      std::function<void(int local_rank, int status)> on_exit);
  // Kills whatever is left of them and of their descendants, and passes on their last output.
  ~Workers();

  void Signal(int signal) const;
  const std::vector<int>& pids() const { return pids_; }
  std::vector<std::string> LastLinesOfStderr(int local_rank);

 private:
  Workers() = default;

  std::vector<size_t> stderr_routes_;
  std::optional<OutputPump> pump_;
  Fd socket_;
  std::optional<Child> keeper_;
  std::vector<int> pids_;
  std::thread listener_;
};

}  // namespace muster::launcher
