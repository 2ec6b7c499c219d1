// Looks into this node's workers during one attempt, on a thread of its own. It polls their hooks,
// and describes them in detail when the agent asks.
//
// The Runtime owns it. Call AddHook() and then Start() once each. After that, any thread may call
// the other methods.
#pragma once

#include <functional>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "launcher/agent/events.h"
#include "launcher/process/worker_processes.h"

namespace muster::launcher {

class WorkerProbes {
 public:
  // Without `watches`, it only answers Inspect(), from what it can see from outside.
  WorkerProbes(bool watches, const v1::NodeReport::Place& place);
  // Removes the hook's folder. `on_event` is not called after this, which waits only briefly even
  // if the thread is stuck on a worker that is stuck in the kernel.
  ~WorkerProbes();

  // Makes the workers load the hook. If that is not possible they run without it, and a
  // HookSteppedBack says why.
  void AddHook(uint32_t world_size, WorkersToStart& workers);
  // `on_event` is called on another thread, with WorkersPolled, WorkersInspected and
  // HookSteppedBack. A WorkersInspected whose id is 0 carries StartUps, which nobody asked for.
  void Start(std::vector<int> pids, std::function<void(Event)> on_event);

  void Inspect(const Question& question);
  // Stops looking at a worker's pid, which may now be reused. Returns whether it had a hook.
  bool NoteExit(int local_rank);

 private:
  class Loop;

  const std::shared_ptr<Loop> loop_;
  std::future<void> finished_;
  std::thread thread_;
};

}  // namespace muster::launcher
