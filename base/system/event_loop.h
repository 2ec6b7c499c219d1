// One thread's event loop, on libevent: callbacks for descriptors, timers and other threads.
//
// Callbacks never overlap. Everything but Post(), TryRun() and Stop() belongs to them, or to the
// time before Run(). Watches and alarms must not outlive their loop; a callback may destroy its
// own.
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

  // Returns after Stop().
  void Run();
  void Stop();
  // Runs `callback` on the loop's thread. Callbacks run in the order posted.
  void Post(Callback callback);
  // Runs `callback` on the calling thread, which saves waking the loop's. Returns false instead if
  // the loop is busy or something posted has yet to run. Not for use within a callback.
  bool TryRun(absl::FunctionRef<void()> callback);

 private:
  friend class LoopEvent;

  // libevent only marks these due. So it never waits for `turn_`, and whoever holds that can free
  // an event without a deadlock.
  struct Slot {
    const Callback callback;
    std::atomic<bool> due = false;
  };

  void RunPosted();

  event_base* base_ = nullptr;
  event* wake_ = nullptr;
  // These two belong to the loop's thread.
  std::vector<std::shared_ptr<Slot>> due_;
  bool stopped_ = false;
  // Held while callbacks run.
  std::mutex turn_;
  std::atomic<bool> turn_wanted_ = false;
  std::mutex mutex_;
  std::vector<Callback> posted_;  // Guarded by mutex_.
};

// What Watch and Alarm share.
class LoopEvent {
 public:
  LoopEvent(const LoopEvent&) = delete;
  LoopEvent& operator=(const LoopEvent&) = delete;

 protected:
  LoopEvent(EventLoop& loop, int fd, int16_t what, EventLoop::Callback callback);
  ~LoopEvent();

  event* handle() const { return event_; }
  // Also withdraws a callback that is due.
  void Disarm();

 private:
  EventLoop& loop_;
  const std::shared_ptr<EventLoop::Slot> slot_;
  event* event_;
};

// Calls back for as long as a descriptor is ready. Destroy it before closing the descriptor.
class Watch : private LoopEvent {
 public:
  enum class For { kReading, kWriting };

  // Starts enabled.
  Watch(EventLoop& loop, int fd, For readiness, EventLoop::Callback callback);

  void SetEnabled(bool enabled);

 private:
  bool enabled_ = false;
};

// Calls back once each time that it is set. It may ring a few milliseconds early.
class Alarm : private LoopEvent {
 public:
  Alarm(EventLoop& loop, EventLoop::Callback callback);

  // Replaces any earlier setting.
  void Set(absl::Duration delay);
  void Cancel();
};

}  // namespace muster
