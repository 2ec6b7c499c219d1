// Takes the launcher's signals on a thread of its own, so that they work whatever it is doing.
#pragma once

#include <atomic>
#include <csignal>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/time/time.h"

namespace muster::launcher {

class Signals {
 public:
  // Told of each signal, on that thread. `stops` is false for one that is only to be passed on.
  using Handler = std::function<void(int signal, bool stops)>;

  // Sets a handler for as long as it exists. It hears at once of a stop that came earlier.
  class Scope {
   public:
    Scope(Signals& signals, Handler handler);
    ~Scope();

   private:
    Signals& signals_;
    Handler previous_;
  };

  // Must be made before any other thread. If the process is still there `deadline` after a stop
  // signal, as when its console is blocked, it exits.
  Signals(const std::vector<int>& stop_signals, absl::Duration deadline);
  ~Signals();

  // The first stop signal, or zero.
  int stopped_by() const { return stopped_by_; }

 private:
  void Run(absl::Duration deadline);

  sigset_t stops_{};
  sigset_t all_{};
  std::atomic<int> stopped_by_ = 0;
  std::atomic<bool> over_ = false;
  std::mutex mutex_;
  Handler handler_;  // Guarded by mutex_.
  std::thread thread_;
};

}  // namespace muster::launcher
