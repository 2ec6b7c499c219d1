// Carries out the agent's CheckNode and CancelCheck. Each check is a process of its own, so that a
// stuck driver cannot hold the launcher up.
//
// The Runtime owns it. Any thread may call it.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "launcher/agent/events.h"
#include "launcher/process/task_thread.h"

namespace muster::launcher {

struct CheckCommand {
  // It takes one more argument, which is `gpus` or else "first". It exits 0 if it could check the
  // node, after printing the number of GPUs, and then a line on the node's fault if it has one.
  std::vector<std::string> words;
  // How many GPUs the node had at its first check. Unset if it has had none.
  std::optional<int> gpus;
  // Whether the node failed that check, and stays only to learn the job's result.
  bool is_left_out = false;
};

class NodeChecker {
 public:
  // `on_result` is called on another thread.
  NodeChecker(CheckCommand command, std::function<void(NodeChecked)> on_result)
      : command_(std::move(command)), on_result_(std::move(on_result)) {}
  ~NodeChecker() { Cancel(); }

  void Start(uint64_t id);
  void Cancel() { wanted_ = 0; }
  // Waits a little for a cancelled check to be gone, so that its GPUs are free.
  void AwaitEnd();

 private:
  absl::StatusOr<std::optional<std::string>> Run(uint64_t id);

  // Only `thread_` uses it.
  CheckCommand command_;
  const std::function<void(NodeChecked)> on_result_;
  // The id of the check that may run, or zero.
  std::atomic<uint64_t> wanted_ = 0;
  TaskThread thread_;
};

}  // namespace muster::launcher
