#include "launcher/process/task_thread.h"

#include <utility>

namespace muster::launcher {

TaskThread::~TaskThread() {
  Post([this] {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  });
  thread_.join();
}

void TaskThread::Post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  changed_.notify_all();
}

size_t TaskThread::size() const {
  const std::lock_guard lock(mutex_);
  return tasks_.size();
}

bool TaskThread::AwaitIdle(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, absl::ToChronoNanoseconds(timeout),
                           [this] { return tasks_.empty(); });
}

void TaskThread::Run() {
  std::unique_lock lock(mutex_);
  while (!stopping_ || !tasks_.empty()) {
    changed_.wait(lock, [this] { return !tasks_.empty(); });
    std::function<void()> task = std::exchange(tasks_.front(), nullptr);
    lock.unlock();
    task();
    // What the task holds may block as it is destroyed, so that happens without the lock too.
    task = nullptr;
    lock.lock();
    tasks_.pop_front();
    changed_.notify_all();
  }
}

}  // namespace muster::launcher
