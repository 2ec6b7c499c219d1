#include "launcher/process/signals.h"

#include <unistd.h>

#include <utility>

#include "base/time.h"

namespace muster::launcher {

Signals::Scope::Scope(Signals& signals, Handler handler) : signals_(signals) {
  const std::lock_guard lock(signals.mutex_);
  previous_ = std::exchange(signals.handler_, std::move(handler));
  if (signals.stopped_by_ != 0) signals.handler_(signals.stopped_by_, true);
}

Signals::Scope::~Scope() {
  const std::lock_guard lock(signals_.mutex_);
  signals_.handler_ = std::move(previous_);
}

Signals::Signals(const std::vector<int>& stop_signals, absl::Duration exit_timeout) {
  sigemptyset(&stops_);
  for (const int number : stop_signals) {
    // Under nohup, which ignores SIGHUP, a closed terminal must not stop the job.
    struct sigaction inherited {};
    sigaction(number, nullptr, &inherited);
    if (number != SIGHUP || inherited.sa_handler != SIG_IGN) sigaddset(&stops_, number);
  }
  all_ = stops_;
  sigaddset(&all_, SIGUSR1);
  sigaddset(&all_, SIGUSR2);
  pthread_sigmask(SIG_BLOCK, &all_, nullptr);
  // Restore the default action, since workers would inherit an ignored signal. For example, a shell
  // starts its background jobs with SIGINT ignored.
  for (const int number : stop_signals) {
    if (sigismember(&stops_, number) == 1) signal(number, SIG_DFL);
  }
  signal(SIGPIPE, SIG_IGN);
  thread_ = std::thread([this, exit_timeout] { Run(exit_timeout); });
}

Signals::~Signals() {
  stopping_ = true;
  pthread_kill(thread_.native_handle(), SIGUSR1);
  thread_.join();
}

void Signals::Run(absl::Duration exit_timeout) {
  absl::Time exit_at = absl::InfiniteFuture();
  while (true) {
    const timespec wait = absl::ToTimespec(std::min(Until(exit_at), absl::Hours(1)));
    const int number = sigtimedwait(&all_, nullptr, &wait);
    if (stopping_) return;
    if (Now() >= exit_at) _exit(1);
    if (number <= 0) continue;
    const bool stops = sigismember(&stops_, number) == 1;
    const std::lock_guard lock(mutex_);
    if (stops && stopped_by_ == 0) {
      stopped_by_ = number;
      exit_at = Now() + exit_timeout;
    }
    if (handler_) handler_(number, stops);
  }
}

}  // namespace muster::launcher
