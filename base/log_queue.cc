#include "base/log_queue.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/file_io.h"
#include "base/message_text.h"
#include "base/time.h"

namespace muster {
namespace {

// This holds a line about each node of the largest job, twice over.
constexpr size_t kQueuedLogBytesMax = size_t{4} << 20;

// A stderr that has room takes a line at once, so this passes only if the room runs out.
constexpr absl::Duration kWriteTime = absl::Milliseconds(500);

std::atomic<uint64_t> dropped_log_lines = 0;
std::atomic<bool> queues_all_messages = false;

class LogQueue {
 public:
  void Add(std::string text) {
    const std::lock_guard lock(mutex_);
    if (!lines_.empty() && bytes_ + text.size() > kQueuedLogBytesMax) {
      ++lines_.back().dropped_after;
      return CountDroppedLogLine();
    }
    if (!std::exchange(has_thread_, true)) StartThread();
    if (lines_.empty()) last_progress_ = Now();
    bytes_ += text.size();
    lines_.push_back({std::move(text)});
    changed_.notify_all();
  }

  void Flush(absl::Duration timeout) {
    std::unique_lock lock(mutex_);
    const absl::Time deadline = Now() + timeout;
    while (!lines_.empty()) {
      const absl::Duration left = Until(std::min(deadline, last_progress_ + timeout));
      if (left <= absl::ZeroDuration()) return;
      changed_.wait_for(lock, absl::ToChronoNanoseconds(left));
    }
  }

  bool Await() {
    std::unique_lock lock(mutex_);
    while (!lines_.empty()) {
      const absl::Duration left = Until(std::max(limited_at_, last_progress_) + wait_limit_);
      if (left <= absl::ZeroDuration()) return false;
      changed_.wait_for(lock, absl::ToChronoNanoseconds(std::min(left, absl::Hours(1))));
    }
    return true;
  }

  void LimitWaits(absl::Duration limit) {
    const std::lock_guard lock(mutex_);
    if (limit >= wait_limit_) return;
    wait_limit_ = limit;
    limited_at_ = Now();
    changed_.notify_all();
  }

  void SetWarningFormat(std::function<std::string(std::string)> format) {
    const std::lock_guard lock(mutex_);
    format_warning_ = std::move(format);
  }

 private:
  struct Line {
    // Empty if the entry only stands for dropped lines.
    std::string text;
    uint64_t dropped_after = 0;
  };

  // The thread blocks every signal, which keeps the process's handlers off it, and turns SIGPIPE
  // into a failed write.
  void StartThread() {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    std::thread([this] { Run(); }).detach();
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  [[noreturn]] void Run() {
    std::unique_lock lock(mutex_);
    uint64_t unreported = 0;
    while (true) {
      changed_.wait(lock, [this] { return !lines_.empty(); });
      // The entry stays in the queue while it is written, so that Flush() waits for it.
      const std::string text = std::exchange(lines_.front().text, "");
      const std::string warning = unreported == 0 ? "" : DescribeDropped(unreported);
      lock.unlock();
      const bool written = WriteAll(STDERR_FILENO, warning + text);
      lock.lock();
      if (written) {
        unreported = 0;
      } else if (!text.empty()) {
        ++unreported;
        CountDroppedLogLine();
      }
      bytes_ -= text.size();
      last_progress_ = Now();
      const uint64_t dropped = std::exchange(lines_.front().dropped_after, 0);
      unreported += dropped;
      // If lines were dropped, the emptied entry goes round again and so writes the warning.
      if (dropped == 0) lines_.pop_front();
      if (lines_.empty()) changed_.notify_all();
    }
  }

  std::string DescribeDropped(uint64_t lines) const {
    std::string text =
        absl::StrCat("dropped ", Count(lines, "line"),
                     " of this log, since stderr was blocked or could not be written");
    return format_warning_ ? format_warning_(std::move(text)) : "warning: " + text + "\n";
  }

  // It guards every other member.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Line> lines_;
  size_t bytes_ = 0;
  // When the first of `lines_` became the first.
  absl::Time last_progress_;
  absl::Duration wait_limit_ = absl::InfiniteDuration();
  absl::Time limited_at_;
  bool has_thread_ = false;
  std::function<std::string(std::string)> format_warning_;
};

// It is never destroyed, because its thread may be blocked when the process exits.
LogQueue& TheLogQueue() {
  static LogQueue& queue = *new LogQueue;
  return queue;
}

}  // namespace

void QueueLogLine(std::string line) { TheLogQueue().Add(std::move(line)); }

void FlushLog(absl::Duration timeout) { TheLogQueue().Flush(timeout); }

bool AwaitLog() { return TheLogQueue().Await(); }

void LimitLogWaits(absl::Duration limit) { TheLogQueue().LimitWaits(limit); }

void QueueAllMessages() { queues_all_messages = true; }

void WriteToLog(std::string text) {
  if (!queues_all_messages) {
    WriteAll(STDERR_FILENO, text);
    return;
  }
  pollfd log = {STDERR_FILENO, POLLOUT, 0};
  const bool has_room = poll(&log, 1, 0) > 0;
  QueueLogLine(std::move(text));
  if (has_room) FlushLog(kWriteTime);
}

void SetLogWarningFormat(std::function<std::string(std::string)> format) {
  TheLogQueue().SetWarningFormat(std::move(format));
}

void CountDroppedLogLine() { ++dropped_log_lines; }

uint64_t DroppedLogLines() { return dropped_log_lines; }

QueuedConsole::QueuedConsole() { SetConsoleSink(QueueLogLine); }

QueuedConsole::~QueuedConsole() {
  SetConsoleSink(nullptr);
  FlushLog();
}

}  // namespace muster
