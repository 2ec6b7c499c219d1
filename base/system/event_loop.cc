#include "base/system/event_loop.h"

#include <event2/event.h>
#include <event2/thread.h>

#include <cstdlib>
#include <utility>

namespace muster {

EventLoop::EventLoop() {
  static const int kThreadSupport = evthread_use_pthreads();
  base_ = kThreadSupport == 0 ? event_base_new() : nullptr;
  if (base_ == nullptr) std::abort();  // libevent has printed why: no descriptors or no memory.
  wake_ = event_new(
      base_, -1, 0, [](int, int16_t, void*) {}, nullptr);
}

EventLoop::~EventLoop() {
  event_free(wake_);
  event_base_free(base_);
}

void EventLoop::Run() {
  for (stopped_ = false; !stopped_; due_.clear()) {
    event_base_loop(base_, EVLOOP_ONCE | EVLOOP_NO_EXIT_ON_EMPTY);
    loop_is_waiting_ = true;
    const std::lock_guard callbacks_lock(callbacks_mutex_);
    loop_is_waiting_ = false;
    for (const std::shared_ptr<Slot>& slot : due_) {
      if (slot->due.exchange(false)) slot->callback();
    }
    RunPosted();
  }
}

void EventLoop::Stop() {
  Post([this] { stopped_ = true; });
}

void EventLoop::Post(Callback callback) {
  const std::lock_guard lock(posted_mutex_);
  posted_.push_back(std::move(callback));
  if (posted_.size() == 1) {
    // Unlike event_active(), a zero timeout lets libevent poll the descriptors between batches.
    const timeval immediately{};
    event_add(wake_, &immediately);
  }
}

bool EventLoop::TryRun(absl::FunctionRef<void()> callback) {
  if (loop_is_waiting_) return false;
  const std::unique_lock callbacks_lock(callbacks_mutex_, std::try_to_lock);
  if (!callbacks_lock) return false;
  if (const std::lock_guard lock(posted_mutex_); !posted_.empty()) return false;
  callback();
  return true;
}

void EventLoop::RunPosted() {
  std::vector<Callback> batch;
  {
    const std::lock_guard lock(posted_mutex_);
    batch.swap(posted_);
  }
  for (const Callback& callback : batch) callback();
}

LoopEvent::LoopEvent(EventLoop& loop, int fd, int16_t what, EventLoop::Callback callback)
    : loop_(loop),
      slot_(new EventLoop::Slot{std::move(callback)}),
      event_(event_new(
          loop.base_, fd, what,
          [](int, int16_t, void* self) {
            const LoopEvent& event = *static_cast<LoopEvent*>(self);
            event.slot_->due = true;
            event.loop_.due_.push_back(event.slot_);
          },
          this)) {}

LoopEvent::~LoopEvent() {
  event_free(event_);
  slot_->due = false;
}

void LoopEvent::Disarm() {
  event_del(event_);
  slot_->due = false;
}

Watch::Watch(EventLoop& loop, int fd, For readiness, EventLoop::Callback callback)
    : LoopEvent(loop, fd, readiness == For::kReading ? EV_READ | EV_PERSIST : EV_WRITE | EV_PERSIST,
                std::move(callback)) {
  SetEnabled(true);
}

void Watch::SetEnabled(bool enabled) {
  if (std::exchange(enabled_, enabled) == enabled) return;
  if (enabled) {
    event_add(handle(), nullptr);
  } else {
    Disarm();
  }
}

Alarm::Alarm(EventLoop& loop, EventLoop::Callback callback)
    : LoopEvent(loop, -1, 0, std::move(callback)) {}

void Alarm::Set(absl::Duration delay) {
  Disarm();
  const timeval time = absl::ToTimeval(delay);
  event_add(handle(), &time);
}

void Alarm::Cancel() { Disarm(); }

}  // namespace muster
