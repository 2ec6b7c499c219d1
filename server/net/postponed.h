// Two ways of putting off a gRPC call's next operation, for the sake of the other calls.
#pragma once

#include <deque>
#include <functional>
#include <list>

#include "base/system/event_loop.h"

namespace muster::net {

// Every tag on the completion queue points to one of these.
using Completion = std::function<void(bool ok)>;

// Through a copy, since a completion may delete the call that holds it.
inline void Complete(const Completion& completion, bool ok = true) {
  const Completion alive_during_call = completion;
  alive_during_call(ok);
}

// Large writes take turns, so that sending a result to thousands keeps no other request waiting.
class WritePacer {
 public:
  explicit WritePacer(EventLoop& loop);

  static bool Applies(size_t bytes);
  void Add(size_t bytes, const Completion& its_turn);

 private:
  void TakeTurn();

  std::deque<std::pair<size_t, const Completion*>> waiting_;
  Alarm next_turn_;
};

// Reading on behind a request that has no reply yet makes gRPC send a flow-control update at once,
// which would otherwise ride with the reply. That doubles the packets of a barrier. So among many
// sessions the read is delayed, for about as long as a request from each of them takes.
class ReadDelays {
 private:
  struct Entry {
    absl::Time since;
    const Completion* over;
  };

 public:
  using Ticket = std::list<Entry>::iterator;

  explicit ReadDelays(EventLoop& loop);

  void CountSession(int change) { sessions_ += change; }
  bool pays() const;
  // `over` runs once: when the delay has passed, or in End().
  Ticket Add(const Completion& over);
  void End(Ticket ticket);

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
