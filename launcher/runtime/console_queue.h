// Takes every message that this process prints, and writes it from another thread. A console that
// blocks, such as a pipe that nobody reads, then holds up neither the launcher nor a store that it
// hosts.
//
// Launch() owns it, and there may be only one. Any thread may call Post().
#pragma once

#include <atomic>
#include <functional>

#include "launcher/process/signals.h"
#include "launcher/runtime/task_thread.h"

namespace muster::launcher {

class ConsoleQueue {
 public:
  ConsoleQueue();
  ~ConsoleQueue();

  // Runs other work that waits for the console, after the messages printed so far.
  void Post(std::function<void()> task) { thread_.Post(std::move(task)); }
  // Waits until everything has been written and the console has room for more. As for any program,
  // that lasts as long as the reader takes. After a stop signal, it exits with `exit_code` instead.
  void Drain(const Signals& signals, int exit_code);

 private:
  std::atomic<uint64_t> dropped_ = 0;
  TaskThread thread_;
};

}  // namespace muster::launcher
