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
#include "launcher/runtime/task_thread.h"

namespace muster::launcher {

class NodeChecker {
 public:
  // `command` exits 0 if it could check the node, after printing one line on the node's fault if it
  // has one. `on_result` is called on another thread.
  NodeChecker(std::vector<std::string> command, std::function<void(NodeChecked)> on_result)
      : command_(std::move(command)), on_result_(std::move(on_result)) {}
  ~NodeChecker() { Cancel(); }

  void Start(uint64_t id);
  void Cancel() { wanted_ = 0; }
  // Waits a little for a cancelled check to be gone, so that its GPUs are free.
  void AwaitEnd();

 private:
  absl::StatusOr<std::optional<std::string>> Run(uint64_t id) const;

  const std::vector<std::string> command_;
  const std::function<void(NodeChecked)> on_result_;
  // The id of the check that may run, or zero.
  std::atomic<uint64_t> wanted_ = 0;
  TaskThread thread_;
};

}  // namespace muster::launcher
