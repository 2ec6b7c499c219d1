#include "server/core/common/timers.h"

namespace muster::core {

Timer& Timer::operator=(Timer&& other) noexcept {
  if (this != &other) {
    if (timers_ != nullptr) timers_->queue_.erase(key_);
    timers_ = std::exchange(other.timers_, nullptr);
    key_ = other.key_;
  }
  return *this;
}

Timer::~Timer() {
  if (timers_ != nullptr) timers_->queue_.erase(key_);
}

bool Timer::pending() const { return timers_ != nullptr && timers_->queue_.contains(key_); }

Timer Timers::At(absl::Time time, std::function<void()> callback) {
  Timer timer;
  timer.timers_ = this;
  timer.key_ = {time, ++serial_};
  queue_.emplace_hint(queue_.end(), timer.key_, std::move(callback));
  return timer;
}

absl::Time Timers::next() const {
  return queue_.empty() ? absl::InfiniteFuture() : queue_.begin()->first.first;
}

void Timers::FireNext() { queue_.extract(queue_.begin()).mapped()(); }

}  // namespace muster::core
