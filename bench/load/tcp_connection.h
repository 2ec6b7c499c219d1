// Plain TCP connections for simulated clients, all on one epoll instance.
//
// Each client owns its connection, and the TcpTarget that owns the epoll instance must outlive it.
// The load driver has one thread, and only that thread may use them.
#pragma once

#include <string>
#include <string_view>

#include "base/fd.h"
#include "bench/load/coroutine.h"
#include "bench/load/simulated_client.h"

namespace muster::bench {

class TcpTarget : public Target {
 public:
  TcpTarget();

  bool Poll(absl::Time deadline) override;

 private:
  friend class TcpConnection;

  const Fd epoll_;
};

// One connection. It must not move once it is open.
class TcpConnection {
 public:
  explicit TcpConnection(TcpTarget& target) : target_(target) {}

  void Open(uint16_t port);
  Task Send(std::string_view bytes);
  // Reads as many bytes as `bytes` has, and exits the process if they differ. `what` describes them
  // in the error.
  Task Expect(std::string_view bytes, std::string_view what);
  Task Read(size_t count, std::string& bytes);
  // Reads up to the end of `marker`.
  Task ReadThrough(std::string_view marker, std::string& bytes);

 private:
  // Waits for at least one more byte, and appends what has arrived to `input_`.
  Task Fill();

  TcpTarget& target_;
  Fd socket_;
  Event ready_;
  // Whether the last read emptied the socket, so that the next must wait for epoll.
  bool drained_ = true;
  std::string input_;
};

}  // namespace muster::bench
