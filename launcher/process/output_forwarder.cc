#include "launcher/process/output_forwarder.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/time.h"
#include "launcher/process/shared_console.h"

namespace muster::launcher {
namespace {

constexpr size_t kTailBytes = 8192;
constexpr size_t kTailLines = 12;
// A line that grows past this is split, so that a progress bar cannot fill the memory.
constexpr size_t kLineBytesMax = size_t{1} << 20;
// How long the start of a line waits for its end, before it is shown as a prompt or a progress bar.
// Lines with a prefix that go to a file or a pipe wait longer, since programs read those by line.
constexpr absl::Duration kHoldTime = absl::Milliseconds(50);
constexpr absl::Duration kHoldTimeInLog = absl::Seconds(1);
// How long LastLines() waits for the thread to read what is still in the pipe.
constexpr absl::Duration kCatchUpTime = absl::Milliseconds(300);
// The most reads of one stream when stopping. It is enough to empty any pipe, and it ends the loop
// if a process that could not be killed keeps writing.
constexpr int kLastReadsMax = 1024;

}  // namespace

OutputForwarder::OutputForwarder(std::vector<OutputRoute> routes) {
  for (OutputRoute& route : routes) {
    fcntl(route.source.get(), F_SETFL, O_NONBLOCK);
    if (route.kept != nullptr) route.kept->BeginStream();
    const bool is_terminal = isatty(route.source.get()) != 0;
    streams_.push_back({std::move(route), is_terminal});
  }
  std::map<int, int> streams_by_console;
  const bool has_one_console = HasOneConsole();
  const auto console_of = [&](const Stream& stream) {
    return has_one_console ? std::min(stream.route.console, STDOUT_FILENO) : stream.route.console;
  };
  for (const Stream& stream : streams_) ++streams_by_console[console_of(stream)];
  for (Stream& stream : streams_) {
    if (streams_by_console[console_of(stream)] == 1) continue;
    const bool is_log = stream.route.prefix && isatty(stream.route.console) == 0;
    stream.hold_time = is_log ? kHoldTimeInLog : kHoldTime;
  }
  // A stdout that blocks must not hold up a stderr that goes elsewhere. If they go to one place, a
  // single thread keeps what a worker prints ahead of its traceback.
  std::array<std::vector<Stream*>, 2> groups;
  for (Stream& stream : streams_)
    groups.at(stream.route.console == STDOUT_FILENO && !has_one_console ? 1 : 0).push_back(&stream);
  for (size_t i = 0; i < groups.size(); ++i) {
    stops_.at(i) = Fd(eventfd(0, EFD_CLOEXEC));
    threads_.at(i) =
        std::thread([this, group = groups.at(i), stop = stops_.at(i).get()] { Run(group, stop); });
  }
}

OutputForwarder::~OutputForwarder() { Stop(); }

void OutputForwarder::AwaitEnd() {
  for (std::thread& thread : threads_) {
    if (thread.joinable()) thread.join();
  }
}

void OutputForwarder::StopAllButStdout() {
  eventfd_write(stops_[0].get(), 1);
  if (threads_[0].joinable()) threads_[0].join();
}

void OutputForwarder::Stop() {
  for (const Fd& stop : stops_) eventfd_write(stop.get(), 1);
  AwaitEnd();
}

std::vector<OutputRoute> OutputForwarder::TakeOpenRoutes() {
  Stop();
  std::vector<OutputRoute> routes;
  for (Stream& stream : streams_) {
    if (stream.route.source.valid()) routes.push_back(std::move(stream.route));
  }
  return routes;
}

void OutputForwarder::Run(const std::vector<Stream*>& streams, int stop) {
  const auto is_open = [](const Stream* stream) { return stream->route.source.valid(); };
  std::vector<pollfd> fds(streams.size() + 1, {stop, POLLIN, 0});
  while (fds.back().revents == 0 && std::any_of(streams.begin(), streams.end(), is_open)) {
    absl::Time show_at = absl::InfiniteFuture();
    for (size_t i = 0; i < streams.size(); ++i) {
      fds[i].fd = streams[i]->route.source.get();
      show_at = std::min(show_at, streams[i]->show_at);
    }
    // The time is read before the wait, so that a line is shown unfinished only if its end had not
    // come by `show_at`, however long the console then blocks.
    const absl::Time now = Now();
    const timespec timeout = absl::ToTimespec(std::max(show_at - now, absl::ZeroDuration()));
    ppoll(fds.data(), fds.size(), show_at == absl::InfiniteFuture() ? nullptr : &timeout, nullptr);
    for (size_t i = 0; i < streams.size(); ++i) {
      Stream& stream = *streams[i];
      if (fds[i].revents != 0) ForwardChunk(stream);
      if (stream.show_at <= now) Show(stream, stream.held.size());
    }
  }
  for (Stream* stream : streams) {
    for (int i = 0; i < kLastReadsMax && ForwardChunk(*stream); ++i) {
    }
    FinishLine(*stream);
  }
}

void OutputForwarder::CloseSource(OutputRoute& route) {
  const std::lock_guard lock(mutex_);
  route.source.Close();
  if (route.kept != nullptr) std::exchange(route.kept, nullptr)->EndStream();
}

bool OutputForwarder::ForwardChunk(Stream& stream) {
  OutputRoute& route = stream.route;
  std::array<char, 65536> buffer{};
  std::unique_lock lock(mutex_);
  const ssize_t got = read(route.source.get(), buffer.data(), buffer.size());
  if (got <= 0) {
    const bool has_ended = got == 0 || errno != EAGAIN;
    lock.unlock();
    if (!has_ended) return false;
    FinishLine(stream);
    CloseSource(route);
    return false;
  }
  const absl::string_view bytes(buffer.data(), static_cast<size_t>(got));
  absl::StrAppend(&stream.tail, bytes);
  if (stream.tail.size() > kTailBytes) stream.tail.erase(0, stream.tail.size() - kTailBytes);
  lock.unlock();

  if (route.kept != nullptr) route.kept->Append(bytes);
  if (route.file.valid() && !WriteAll(route.file.get(), bytes)) {
    PrintWarning(absl::StrCat("cannot write a worker's log: ", ErrnoText(errno),
                              "; its output goes to the console instead"));
    route.file.Close();
    if (route.console < 0) route.console = STDERR_FILENO;
  }
  Filter(stream, bytes);
  if (route.console < 0) return true;
  // A worker's terminal follows the size of the launcher's.
  if (winsize size{}; stream.is_terminal && ioctl(route.console, TIOCGWINSZ, &size) == 0)
    ioctl(route.source.get(), TIOCSWINSZ, &size);
  absl::StrAppend(&stream.held, bytes);
  if (stream.hold_time == absl::ZeroDuration() || stream.held.size() > kLineBytesMax) {
    Show(stream, stream.held.size());
  } else if (const size_t end = bytes.rfind('\n'); end != absl::string_view::npos) {
    Show(stream, stream.held.size() - (bytes.size() - end - 1));
  }
  if (!stream.held.empty()) stream.show_at = std::min(stream.show_at, Now() + stream.hold_time);
  return true;
}

void OutputForwarder::Show(Stream& stream, size_t count) {
  OutputRoute& route = stream.route;
  const bool was_written = SharedConsole::Of(route.console)
                               .WriteOutput(route.console, &stream, route.prefix,
                                            absl::string_view(stream.held).substr(0, count));
  const int error = errno;
  stream.held.erase(0, count);
  stream.show_at = absl::InfiniteFuture();
  if (was_written || route.prefix || route.console != STDOUT_FILENO) return;
  // The worker's next write fails, as this one would have without a launcher in between.
  if (error != EPIPE) PrintWarning("cannot pass on a worker's stdout: " + ErrnoText(error));
  stream.held.clear();
  CloseSource(route);
}

void OutputForwarder::FinishLine(Stream& stream) {
  if (!stream.unfiltered.empty()) Filter(stream, "\n");
  if (!stream.held.empty()) Show(stream, stream.held.size());
  const OutputRoute& route = stream.route;
  if (route.prefix && route.console >= 0)
    SharedConsole::Of(route.console).EndLine(route.console, &stream);
}

void OutputForwarder::Filter(Stream& stream, absl::string_view bytes) {
  const OutputRoute& route = stream.route;
  if (route.filters.empty()) return;
  std::string& pending = stream.unfiltered;
  const size_t searched = pending.size();
  absl::StrAppend(&pending, bytes);
  if (pending.size() > kLineBytesMax && pending.back() != '\n') pending += '\n';
  size_t start = 0;
  for (size_t end = pending.find('\n', searched); end != std::string::npos;
       start = end + 1, end = pending.find('\n', start)) {
    const absl::string_view line = absl::string_view(pending).substr(start, end + 1 - start);
    const auto is_in_line = [line](const std::string& filter) {
      return absl::StrContains(line, filter);
    };
    if (std::any_of(route.filters.begin(), route.filters.end(), is_in_line))
      WriteAll(route.filtered.get(), absl::StrCat(route.prefix.value_or(""), line));
  }
  pending.erase(0, start);
}

std::string OutputForwarder::Tail(size_t index) {
  const Stream& stream = streams_[index];
  std::unique_lock lock(mutex_);
  for (const absl::Time end = Now() + kCatchUpTime; Now() < end;) {
    pollfd unread = {stream.route.source.get(), POLLIN, 0};
    if (poll(&unread, 1, 0) == 0 || (unread.revents & POLLIN) == 0) break;
    lock.unlock();
    absl::SleepFor(absl::Milliseconds(1));
    lock.lock();
  }
  return stream.tail;
}

std::vector<std::string> OutputForwarder::LastLines(size_t index) {
  const std::string tail = Tail(index);
  std::vector<std::string> lines;
  for (absl::string_view line : absl::StrSplit(tail, '\n', absl::SkipWhitespace())) {
    // A progress bar redraws its line after each carriage return, so keep only the last version.
    line = absl::StripTrailingAsciiWhitespace(line);
    lines.emplace_back(line.substr(line.rfind('\r') + 1));
  }
  if (lines.size() > kTailLines) lines.erase(lines.begin(), lines.end() - kTailLines);
  return lines;
}

}  // namespace muster::launcher
