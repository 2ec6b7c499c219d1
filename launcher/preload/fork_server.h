// The launcher's handle on one fork server, which is the Python program in python/fork_server/.
// Each import leaves the server in a new process, so the handle is on its process group.
//
// The Preloader owns it, and shares it with the thread that starts the workers. Any thread may call
// Send(), one at a time. Only the loop's thread calls the rest.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/system/child_process.h"
#include "launcher/preload/preload.pb.h"

namespace muster::launcher {

// Joins words as the fields of bytes in preload.proto hold them.
std::string JoinWords(const std::vector<std::string>& words);
// Returns a path at which the user's other processes can open this process's descriptor.
std::string PathOfDescriptor(int fd);

class ForkServer {
 public:
  // `worker` has a worker's command line and limit, and the variables that all workers share.
  static absl::StatusOr<std::unique_ptr<ForkServer>> Start(ChildOptions worker);
  ~ForkServer() { Kill(); }

  // Returns false if the server has gone or does not read.
  bool Send(const preload::Command& command, const std::map<int, int>& descriptors = {}) const;

  // Call Receive() when this is readable.
  int socket() const { return socket_.get(); }
  // Returns nullopt if no reply is waiting, or if has_ended().
  std::optional<preload::Reply> Receive();
  bool has_ended() const { return has_ended_; }
  // Returns the last line that the server has printed outside an import, which says why it ended.
  std::string LastWords() const;
  // Kills the server, but not the workers that it has forked.
  void Kill();

 private:
  ForkServer() = default;

  void RemoveFolder();
  void Reap();

  std::string folder_;
  Fd socket_;
  Fd library_;
  Fd output_;
  Pipe kill_pipe_;
  // Zero once all its processes have been reaped.
  pid_t group_ = 0;
  bool has_ended_ = false;
};

}  // namespace muster::launcher
