// Runs work that may block on a thread of its own, one task at a time and in order, so that the
// event loop never waits for it. Any thread may call it.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "absl/time/time.h"

namespace muster::launcher {

class TaskThread {
 public:
  TaskThread() = default;
  // Runs the tasks that remain.
  ~TaskThread();

  void Post(std::function<void()> task);
  // Returns how many tasks have yet to finish.
  size_t size() const;
  // Returns false if tasks remain after `timeout`.
  bool AwaitIdle(absl::Duration timeout);

 private:
  void Run();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  // The first is the one that runs. Guarded by mutex_, as is `stopping_`.
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::thread thread_{[this] { Run(); }};
};

}  // namespace muster::launcher
