// Forwards workers' output to log files and the console, on threads of its own. A console that
// blocks therefore holds up the workers, as it would without a launcher, but not their supervision.
//
// WorkerProcesses owns the forwarder, and a keeper makes another for the processes that outlive the
// launcher. Only the owner's thread may call it.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "base/fd.h"
#include "launcher/process/kept_output.h"

namespace muster::launcher {

// One output stream of one worker, and the places to which it is copied.
struct OutputRoute {
  Fd source;
  // The log file. It is invalid if the stream has none.
  Fd file;
  // The launcher's stdout or stderr, or -1 if the stream is not shown.
  int console = -1;
  // What goes before each line on the console.
  std::optional<std::string> prefix;
  // Whole lines that contain any of `filters` are also written to `filtered`.
  std::vector<std::string> filters;
  Fd filtered;
  // For `muster logs`. It may be null.
  std::shared_ptr<OutputBuffer> kept;
};

class OutputForwarder {
 public:
  explicit OutputForwarder(std::vector<OutputRoute> routes);
  // Forwards all that has been written so far, and stops.
  ~OutputForwarder();

  // These return the last few kilobytes, and the last lines, of route number `index`. Call them
  // after the route's writer has exited.
  std::string Tail(size_t index);
  std::vector<std::string> LastLines(size_t index);

  // Forwards what has been written so far, and stops, but for a stdout that has a thread of its
  // own.
  void StopAllButStdout();
  // Returns when every writer has closed its route and all the output has been forwarded.
  void AwaitEnd();
  // Forwards all that has been written so far, stops, and returns the routes that still have a
  // writer.
  std::vector<OutputRoute> TakeOpenRoutes();

 private:
  struct Stream {
    OutputRoute route;
    bool is_terminal = false;
    // The start of a line, which waits for its end so that other streams do not cut into it. It is
    // shown as it is at `show_at`, which is `hold_time` after it began.
    std::string held = {};
    absl::Time show_at = absl::InfiniteFuture();
    absl::Duration hold_time = absl::ZeroDuration();
    // The start of a line that has yet to be compared with the filters.
    std::string unfiltered = {};
    // The most recent output, for LastLines(). mutex_ guards it, and is also held while the source
    // is read, so that LastLines() misses no bytes between the two.
    std::string tail = {};
  };

  void Run(const std::vector<Stream*>& streams, int stop);
  void Stop();
  // Reads once from the stream and forwards the bytes. Returns false if there was nothing to read.
  bool ForwardChunk(Stream& stream);
  void CloseSource(OutputRoute& route);
  // Writes the first `count` of the held bytes to the console.
  void Show(Stream& stream, size_t count);
  // Forwards the stream's last line, if that has no end.
  void FinishLine(Stream& stream);
  static void Filter(Stream& stream, absl::string_view bytes);

  std::vector<Stream> streams_;
  std::mutex mutex_;
  // The second of each is for stdout, if that goes elsewhere than stderr.
  std::array<Fd, 2> stops_;
  std::array<std::thread, 2> threads_;
};

}  // namespace muster::launcher
