// Holds work that is too long for one command, such as listing or freeing a million keys. Each
// Continue command does one slice of it, so that other requests are served in between.
//
// The Context owns it. Only the thread that calls the Store may use it.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <utility>

namespace muster::core {

// How many keys one slice handles, which takes about a millisecond.
inline constexpr size_t kKeysPerSlice = 4096;

class SlicedWork {
 public:
  // Does one slice, and returns whether more remain.
  using Task = std::function<bool()>;

  void Add(Task task) { tasks_.push_back(std::move(task)); }
  bool empty() const { return tasks_.empty(); }
  // Does one slice of one task. The tasks take turns.
  void RunSlice() {
    if (tasks_.empty()) return;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    if (task()) Add(std::move(task));
  }

 private:
  std::deque<Task> tasks_;
};

}  // namespace muster::core
