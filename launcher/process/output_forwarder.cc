#include "launcher/process/output_forwarder.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/time.h"

namespace muster::launcher {
namespace {

constexpr size_t kTailBytes = 8192;
constexpr size_t kTailLines = 12;
// A line that grows past this is split, so that a progress bar cannot fill the memory.
constexpr size_t kLineBytesMax = size_t{1} << 20;
// How long LastLines() waits for the thread to read what is still in the pipe.
constexpr absl::Duration kCatchUpTime = absl::Milliseconds(300);
// The most reads of one stream when stopping. It is enough to empty any pipe, and it ends the loop
// if a process that could not be killed keeps writing.
constexpr int kLastReadsMax = 1024;

}  // namespace

OutputForwarder::OutputForwarder(std::vector<OutputRoute> routes) {
  for (OutputRoute& route : routes) {
    fcntl(route.source.get(), F_SETFL, O_NONBLOCK);
    streams_.push_back({std::move(route), "", ""});
  }
  // A stdout that blocks must not hold up a stderr that goes elsewhere. If they go to one place, a
  // single thread keeps what a worker prints ahead of its traceback.
  const bool has_one_console = IsSameFile(STDOUT_FILENO, STDERR_FILENO);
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
    for (size_t i = 0; i < streams.size(); ++i) fds[i].fd = streams[i]->route.source.get();
    poll(fds.data(), fds.size(), -1);
    for (size_t i = 0; i < streams.size(); ++i) {
      if (fds[i].revents != 0) ForwardChunk(*streams[i]);
    }
  }
  for (Stream* stream : streams) {
    for (int i = 0; i < kLastReadsMax && ForwardChunk(*stream); ++i) {
    }
    ForwardLines(*stream, /*at_end=*/true);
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
    if (has_ended) CloseSource(route);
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
  if (route.prefix) {
    absl::StrAppend(&stream.partial_line, bytes);
    ForwardLines(stream, stream.partial_line.size() > kLineBytesMax);
  } else if (route.console >= 0 && !WriteAll(route.console, bytes) &&
             route.console == STDOUT_FILENO) {
    // The worker's next write fails, as this one would have without a launcher in between.
    if (errno != EPIPE) PrintWarning("cannot pass on a worker's stdout: " + ErrnoText(errno));
    CloseSource(route);
  }
  return true;
}

void OutputForwarder::ForwardLines(Stream& stream, bool at_end) {
  const OutputRoute& route = stream.route;
  std::string& pending = stream.partial_line;
  if (at_end && !pending.empty() && pending.back() != '\n') pending += '\n';
  size_t start = 0;
  for (size_t end = 0; (end = pending.find('\n', start)) != std::string::npos; start = end + 1) {
    const absl::string_view text = absl::string_view(pending).substr(start, end + 1 - start);
    const std::string line = absl::StrCat(route.prefix.value_or(""), text);
    if (route.console >= 0) WriteAll(route.console, line);
    if (std::any_of(route.filters.begin(), route.filters.end(), [text](const std::string& filter) {
          return absl::StrContains(text, filter);
        })) {
      WriteAll(route.filtered.get(), line);
    }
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
