#include "launcher/runtime/console_queue.h"

#include <poll.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/error.h"
#include "base/log_queue.h"
#include "base/message_text.h"
#include "base/time.h"
#include "launcher/process/shared_console.h"

namespace muster::launcher {
namespace {

constexpr size_t kQueuedMessagesMax = 1000;
// How long the console may hold up a launcher that has been told to stop.
constexpr absl::Duration kDrainTimeAfterSignal = absl::Seconds(2);
// A launcher that has to wait longer than this for its stdout says so, and how the job has ended.
constexpr absl::Duration kStdoutTime = absl::Seconds(1);
// How long the error still waits for a stderr that has already had kLastErrorTime.
constexpr absl::Duration kLastChanceTime = absl::Seconds(1);

}  // namespace

ConsoleQueue::ConsoleQueue() {
  SetConsoleSink([this](std::string message) {
    if (thread_.size() >= kQueuedMessagesMax) {
      ++dropped_;
      return CountDroppedLogLine();
    }
    if (const uint64_t dropped = dropped_.exchange(0); dropped > 0) {
      message = absl::StrCat("warning: ", Count(dropped, "message"),
                             " could not be shown, since the console was blocked\n", message);
    }
    thread_.Post(
        [message = std::move(message)] { SharedConsole::Of(STDERR_FILENO).WriteMessage(message); });
  });
}

ConsoleQueue::~ConsoleQueue() { SetConsoleSink(nullptr); }

void ConsoleQueue::Drain(const Signals& signals, const absl::Status& result) {
  LimitLogWaits(kLastErrorTime);
  absl::Time give_up_at = absl::InfiniteFuture();
  const auto await = [&](TaskThread& thread) {
    while (!thread.AwaitIdle(absl::Milliseconds(50))) {
      if (signals.stopped_by() != 0)
        give_up_at = std::min(give_up_at, Now() + kDrainTimeAfterSignal);
      if (Now() >= give_up_at) _exit(ExitCode(result));
    }
  };
  await(thread_);
  if (!stdout_thread_.AwaitIdle(kStdoutTime)) {
    if (!result.ok()) PrintWarning(Error(result).Text());
    PrintWaiting(
        "the job is over, but the reader of stdout has yet to take the workers' last output");
    await(stdout_thread_);
  }
  await(thread_);
}

void ConsoleQueue::Finish(const Signals& signals, const absl::Status& result) {
  if (!result.ok()) {
    Post([] {
      // The error is printed once this queue is gone, and must start a line too.
      SharedConsole::Of(STDERR_FILENO).WriteMessage("");
      pollfd console = {STDERR_FILENO, POLLOUT, 0};
      const auto timeout = static_cast<int>(absl::ToInt64Milliseconds(kLastErrorTime));
      if (!AwaitLog() || poll(&console, 1, timeout) == 0) LimitLogWaits(kLastChanceTime);
    });
  }
  Drain(signals, result);
}

}  // namespace muster::launcher
