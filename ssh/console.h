// Writes the hosts' output and this process's messages to stdout and stderr, on threads of its own.
// A console that blocks therefore holds up the workers, but no heartbeat or signal.
//
// RunOnHosts() owns the one Console. While it exists, only the owner's thread may call it or print.
#pragma once

#include <array>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "launcher/process/signals.h"
#include "launcher/process/task_thread.h"
#include "ssh/line_merger.h"
#include "ssh/ssh.pb.h"

namespace muster::ssh {

class Console {
 public:
  Console();
  ~Console();

  // Returns whether stdout and stderr lead to one file.
  bool is_one_file() const { return is_one_file_; }
  // `on_written` is called on another thread, with false if stdout cannot be written.
  void Write(size_t host, const Output& output, std::function<void(bool)> on_written);
  // Writes the host's unfinished lines.
  void End(size_t host);
  // Waits until everything has been written, for as long as the reader takes. After a stop signal
  // it soon gives up, prints `result` and exits.
  void Drain(const launcher::Signals& signals, const absl::Status& result);

 private:
  struct File {
    int fd;
    LineMerger lines;
    launcher::TaskThread thread;
  };

  File& FileOf(int stream);

  const bool is_one_file_;
  std::array<File, 2> files_;
};

}  // namespace muster::ssh
