// Carries workers' output to files and the console on a thread of its own, so that a console that
// blocks holds up the workers, as it would without a launcher, but not their supervision.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/fd.h"

namespace muster::launcher {

struct Route {
  Fd source;
  // May be invalid.
  Fd file;
  // The launcher's stdout or stderr, or -1.
  int console = -1;
  // With a prefix, only whole lines reach the console. Without, bytes pass as they come.
  std::optional<std::string> prefix;
  // Whole lines that hold any of `filters` also go to `filtered`.
  std::vector<std::string> filters;
  Fd filtered;
};

class OutputPump {
 public:
  explicit OutputPump(std::vector<Route> routes);
  // Passes on all that has been written so far.
  ~OutputPump();

  // The last lines of route number `index`, whose writer has exited.
  std::vector<std::string> LastLines(size_t index);

  // Returns when every writer has closed its route and all the output has been passed on.
  void AwaitEnd();
  // Passes on all that has been written so far, stops, and returns the routes that still have a
  // writer.
  std::vector<Route> TakeOpenRoutes();

 private:
  struct Stream {
    Route route;
    std::string partial_line;
    // Guarded by mutex_, as is reading from the source.
    std::string tail;
  };

  void Run();
  void Stop();
  // Returns false if there was nothing to read.
  bool Pump(Stream& stream);
  static void PassLines(Stream& stream, bool at_end);

  std::vector<Stream> streams_;
  std::mutex mutex_;
  Fd stop_;
  std::thread thread_;
};

}  // namespace muster::launcher
