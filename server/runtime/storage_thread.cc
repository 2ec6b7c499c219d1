#include "server/runtime/storage_thread.h"

namespace muster::runtime {

StorageThread::~StorageThread() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void StorageThread::Add(Task task) {
  if (!thread_.joinable()) thread_ = std::thread([this] { Run(); });
  std::unique_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  lock.unlock();
  changed_.notify_one();
}

void StorageThread::Run() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
    if (stopping_) return;
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    loop_.Post(task());
  }
}

}  // namespace muster::runtime
