// One thread's event loop, on libevent: callbacks for descriptors, timers and other threads.
//
// Everything but Post() and Stop() belongs to the thread that calls Run(), or to the time before
// that call. Watches and alarms must not outlive their loop; a callback may destroy its own.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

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

 private:
  friend class LoopEvent;

  void RunPosted();

  event_base* base_ = nullptr;
  event* wake_ = nullptr;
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

 private:
  std::shared_ptr<EventLoop::Callback> callback_;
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
