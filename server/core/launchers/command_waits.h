// The calls of `muster stop`, `muster restart` and `muster exclude` that wait for the job's
// launchers to carry the command out.
//
// A job's Launchers owns it. Only the thread that calls the Store may use it.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "server/core/sessions/session.h"

namespace muster::core {

class CommandWaits {
 public:
  struct Wait {
    // Returns the reply once there is one.
    std::function<std::optional<v1::Reply>()> result;
    // Says what is still awaited, when the time has run out.
    std::function<v1::Problem()> describe;
  };

  explicit CommandWaits(Context& context) : context_(context) {}

  // Fails the call, and returns false, if no more calls may wait.
  bool CheckRoom(const Call& call) const;
  // Answers the call at once if it has a result.
  void Add(const Call& call, absl::Duration timeout, Wait wait);
  // Answers the calls that now have a result.
  void Poll();

  bool idle() const { return waiters_.empty(); }
  void CheckInvariants(Invariants& invariants) const;

 private:
  struct Waiter {
    Call call;
    Wait wait;
    Timer deadline = {};
  };

  Context& context_;
  // By a number that rises with each call.
  std::map<uint64_t, Waiter> waiters_;
  uint64_t last_serial_ = 0;
  // A lease runs out without any event, so the calls are also polled from time to time.
  Timer poll_timer_;
};

}  // namespace muster::core
