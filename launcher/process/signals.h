// Receives the launcher's signals on a thread of its own, so that they take effect whatever the
// main thread is doing.
//
// Launch() owns the one Signals object. Any thread may call stopped_by(), and the main thread
// creates the Scopes.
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
  // Called for each signal, on the signal thread. `stops` is true for a signal that stops the job,
  // and false for one that is only forwarded to the workers.
  using Handler = std::function<void(int signal, bool stops)>;

  // Installs a handler for as long as the Scope exists. If a stop signal has already arrived, the
  // constructor calls the handler with it.
  class Scope {
   public:
    Scope(Signals& signals, Handler handler);
    ~Scope();

   private:
    Signals& signals_;
    Handler previous_;
  };

  // Must be constructed before any other thread starts, so that all threads inherit the blocked
  // signals. If the process is still running `exit_timeout` after a stop signal, for example
  // because its console is blocked, it exits with code 1.
  Signals(const std::vector<int>& stop_signals, absl::Duration exit_timeout);
  ~Signals();

  // Returns the first stop signal that arrived, or zero if none has.
  int stopped_by() const { return stopped_by_; }

 private:
  void Run(absl::Duration exit_timeout);

  sigset_t stops_{};
  sigset_t all_{};
  std::atomic<int> stopped_by_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  Handler handler_;  // Guarded by mutex_.
  std::thread thread_;
};

}  // namespace muster::launcher
