// Delays a gRPC session's next write (WritePacer) or read (ReadDelays) where that makes the store
// faster for the other sessions.
//
// The CallDispatcher owns one of each. They keep pointers to the completions that they are given,
// which must stay alive until they have run. Only the event loop's callbacks may call them.
#pragma once

#include <deque>
#include <list>

#include "base/system/event_loop.h"
#include "server/net/grpc_completion.h"

namespace muster::net {

// Spreads large writes over several turns of the event loop, so that sending one result to
// thousands of clients does not hold up other requests.
class WritePacer {
 public:
  explicit WritePacer(EventLoop& loop);

  // Returns whether a reply of this size should be paced.
  static bool Applies(size_t bytes);
  // Queues a write of `bytes`, and runs `start_write` when its turn comes.
  void Add(size_t bytes, const Completion& start_write);

 private:
  void TakeTurn();

  std::deque<std::pair<size_t, const Completion*>> waiting_;
  Alarm next_turn_;
};

// Delays the read that follows a request until the reply has been written. Reading earlier makes
// gRPC send a flow-control update in a packet of its own and not with the reply, which doubles the
// packets of a barrier. If no reply comes, the delay ends after about the time that the store needs
// for one request from every session.
class ReadDelays {
 private:
  struct Entry {
    absl::Time since;
    const Completion* on_end;
  };

 public:
  using Handle = std::list<Entry>::iterator;

  explicit ReadDelays(EventLoop& loop);

  void CountSession(int change) { sessions_ += change; }
  // Returns whether there are enough sessions for delays to help.
  bool IsWorthwhile() const;
  // Starts a delay. `on_end` runs exactly once: when the delay has passed, or earlier in End().
  Handle Add(const Completion& on_end);
  void End(Handle handle);

 private:
  absl::Duration delay() const;
  void EndOverdue();

  int sessions_ = 0;
  // Oldest first.
  std::list<Entry> entries_;
  Alarm alarm_;
  bool alarm_is_set_ = false;
};

}  // namespace muster::net
