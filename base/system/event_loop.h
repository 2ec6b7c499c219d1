// An event loop on libevent, which runs callbacks for file descriptors, for timers and for other
// threads.
//
// Callbacks never overlap. Any thread may call Post(), TryRun() and Stop(). Everything else may be
// called only from a callback or before Run(). The caller owns each Watch and Alarm, and must
// destroy it before the loop. A callback may destroy the Watch or Alarm that called it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"

struct event;
struct event_base;

namespace muster {

class EventLoop {
 public:
  using Callback = std::function<void()>;

  EventLoop();
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop();

  // Runs callbacks on the calling thread, which becomes the loop's thread, until Stop() is called.
  void Run();
  void Stop();
  // Runs `callback` on the loop's thread. Callbacks run in the order posted.
  void Post(Callback callback);
  // Runs `callback` on the calling thread, which saves waking the loop's thread. If the loop is
  // busy or a posted callback has yet to run, it does nothing and returns false. It must not be
  // called from a callback.
  bool TryRun(absl::FunctionRef<void()> callback);

 private:
  friend class LoopEvent;

  // The callback of one Watch or Alarm. libevent only marks it as due, and Run() calls it later. So
  // libevent never waits for `callbacks_mutex_`, and a thread that holds that mutex can free an
  // event without a deadlock.
  struct Slot {
    const Callback callback;
    std::atomic<bool> due = false;
  };

  void RunPosted();

  event_base* base_ = nullptr;
  event* wake_ = nullptr;
  // Only the loop's thread uses these two.
  std::vector<std::shared_ptr<Slot>> due_;
  bool stopped_ = false;
  // Held while callbacks run.
  std::mutex callbacks_mutex_;
  // Set while Run() waits for `callbacks_mutex_`, so that TryRun() cannot starve it.
  std::atomic<bool> loop_is_waiting_ = false;
  std::mutex posted_mutex_;
  std::vector<Callback> posted_;  // Guarded by posted_mutex_.
};

// The base class of Watch and Alarm, which owns one libevent event.
class LoopEvent {
 public:
  LoopEvent(const LoopEvent&) = delete;
  LoopEvent& operator=(const LoopEvent&) = delete;

 protected:
  LoopEvent(EventLoop& loop, int fd, int16_t what, EventLoop::Callback callback);
  ~LoopEvent();

  event* handle() const { return event_; }
  // Stops the event, and cancels its callback if that is due but has not run.
  void Disarm();

 private:
  EventLoop& loop_;
  const std::shared_ptr<EventLoop::Slot> slot_;
  event* event_;
};

// Calls its callback repeatedly for as long as a descriptor is ready. Destroy it before closing the
// descriptor.
class Watch : private LoopEvent {
 public:
  enum class For { kReading, kWriting };

  // The watch starts enabled.
  Watch(EventLoop& loop, int fd, For readiness, EventLoop::Callback callback);

  void SetEnabled(bool enabled);

 private:
  bool enabled_ = false;
};

// A one-shot timer, which calls its callback once after each Set(). It may fire a few milliseconds
// early.
class Alarm : private LoopEvent {
 public:
  Alarm(EventLoop& loop, EventLoop::Callback callback);

  // Schedules the callback for `delay` from now, replacing any earlier setting.
  void Set(absl::Duration delay);
  void Cancel();
};

}  // namespace muster
