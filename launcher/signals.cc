#include "launcher/signals.h"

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

Signals::Signals(const std::vector<int>& stop_signals, absl::Duration deadline) {
  sigemptyset(&stops_);
  for (const int number : stop_signals) {
    // Under nohup, a closed terminal is not to stop the job.
    struct sigaction inherited {};
    sigaction(number, nullptr, &inherited);
    if (number != SIGHUP || inherited.sa_handler != SIG_IGN) sigaddset(&stops_, number);
  }
  all_ = stops_;
  sigaddset(&all_, SIGUSR1);
  sigaddset(&all_, SIGUSR2);
  pthread_sigmask(SIG_BLOCK, &all_, nullptr);
  // Workers would inherit an ignored signal, as a shell's background job has SIGINT.
  for (const int number : stop_signals) {
    if (sigismember(&stops_, number) == 1) signal(number, SIG_DFL);
  }
  signal(SIGPIPE, SIG_IGN);
  thread_ = std::thread([this, deadline] { Run(deadline); });
}

Signals::~Signals() {
  over_ = true;
  pthread_kill(thread_.native_handle(), SIGUSR1);
  thread_.join();
}

void Signals::Run(absl::Duration deadline) {
  absl::Time give_up = absl::InfiniteFuture();
  while (true) {
    const timespec wait = absl::ToTimespec(std::min(Until(give_up), absl::Hours(1)));
    const int number = sigtimedwait(&all_, nullptr, &wait);
    if (over_) return;
    if (Now() >= give_up) _exit(1);
    if (number <= 0) continue;
    const bool stops = sigismember(&stops_, number) == 1;
    const std::lock_guard lock(mutex_);
    if (stops && stopped_by_ == 0) {
      stopped_by_ = number;
      give_up = Now() + deadline;
    }
    if (handler_) handler_(number, stops);
  }
}

}  // namespace muster::launcher
