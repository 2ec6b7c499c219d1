// A thread that makes blocking calls to storage in order, and hands each result to the event loop.
//
// The Engine owns it. Only the event loop's callbacks may call it.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "base/system/event_loop.h"

namespace muster::runtime {

class StorageThread {
 public:
  // Runs on the thread, and returns what the event loop should then run.
  using Task = std::function<EventLoop::Callback()>;

  explicit StorageThread(EventLoop& loop) : loop_(loop) {}
  // Waits for the task that is running, and drops the others.
  ~StorageThread();

  // The first call starts the thread.
  void Add(Task task);

 private:
  void Run();

  EventLoop& loop_;
  std::mutex mutex_;
  std::condition_variable changed_;
  // mutex_ guards these two.
  std::deque<Task> tasks_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace muster::runtime
