#include "base/event_loop.h"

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
      base_, -1, 0, [](int, int16_t, void* loop) { static_cast<EventLoop*>(loop)->RunPosted(); },
      this);
}

EventLoop::~EventLoop() {
  event_free(wake_);
  event_base_free(base_);
}

void EventLoop::Run() { event_base_loop(base_, EVLOOP_NO_EXIT_ON_EMPTY); }

void EventLoop::Stop() {
  Post([this] { event_base_loopbreak(base_); });
}

void EventLoop::Post(Callback callback) {
  const std::lock_guard lock(mutex_);
  posted_.push_back(std::move(callback));
  if (posted_.size() == 1) {
    // A zero timeout, unlike an activation, lets descriptors have their turn between batches.
    const timeval immediately{};
    event_add(wake_, &immediately);
  }
}

void EventLoop::RunPosted() {
  std::vector<Callback> batch;
  {
    const std::lock_guard lock(mutex_);
    batch.swap(posted_);
  }
  for (const Callback& callback : batch) callback();
}

LoopEvent::LoopEvent(EventLoop& loop, int fd, int16_t what, EventLoop::Callback callback)
    : callback_(std::make_shared<EventLoop::Callback>(std::move(callback))),
      event_(event_new(
          loop.base_, fd, what,
          [](int, int16_t, void* self) {
            const auto alive_during_call = static_cast<LoopEvent*>(self)->callback_;
            (*alive_during_call)();
          },
          this)) {}

LoopEvent::~LoopEvent() { event_free(event_); }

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
    event_del(handle());
  }
}

Alarm::Alarm(EventLoop& loop, EventLoop::Callback callback)
    : LoopEvent(loop, -1, 0, std::move(callback)) {}

void Alarm::Set(absl::Duration delay) {
  const timeval time = absl::ToTimeval(delay);
  event_add(handle(), &time);
}

void Alarm::Cancel() { event_del(handle()); }

}  // namespace muster
