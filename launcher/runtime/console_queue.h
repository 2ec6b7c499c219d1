// Takes every message that this process prints, and writes it from another thread. A console that
// blocks, such as a pipe that nobody reads, then holds up neither the launcher nor a store that it
// hosts.
//
// Launch() owns it, and there may be only one. Any thread may call Post().
#pragma once

#include <atomic>
#include <functional>

#include "absl/status/status.h"
#include "launcher/process/signals.h"
#include "launcher/process/task_thread.h"

namespace muster::launcher {

class ConsoleQueue {
 public:
  ConsoleQueue();
  ~ConsoleQueue();

  // Runs other work that waits for the console, after the messages printed so far.
  void Post(std::function<void()> task) { thread_.Post(std::move(task)); }
  // Runs work that waits for the reader of stdout, which must not hold up any message.
  void PostForStdout(std::function<void()> task) { stdout_thread_.Post(std::move(task)); }
  // Waits until everything has been written. For stdout that lasts as long as the reader takes, as
  // for any program, but stderr is given up once it has taken nothing for kLastErrorTime. After a
  // stop signal, it exits with the code of `result` instead.
  void Drain(const Signals& signals, const absl::Status& result);
  // Is like Drain(), but also waits for stderr to have room for the error in `result`, which is
  // printed when signals are no longer handled.
  void Finish(const Signals& signals, const absl::Status& result);

 private:
  std::atomic<uint64_t> dropped_ = 0;
  TaskThread stdout_thread_;
  TaskThread thread_;
};

}  // namespace muster::launcher
