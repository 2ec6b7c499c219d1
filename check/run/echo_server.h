// The server that other nodes dial to test their connectivity to this node. On each connection it
// sends a greeting that identifies this node, and then echoes up to kEchoBytes. It listens on an
// ephemeral port, as NCCL will.
//
// RunCheck() owns it, and only that thread calls it. It accepts connections on a thread of its own
// until it is destroyed, and serves each on a further thread.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/address.h"
#include "base/fd.h"

namespace muster::check {

// The timeout of each step of a dial: connecting, the greeting, and the echo. It is long enough for
// a lost SYN to be sent again.
inline constexpr absl::Duration kDialStepTimeout = absl::Milliseconds(2500);
// The size of the echo. It is more than two jumbo frames, so that a wrong MTU shows.
inline constexpr size_t kEchoBytes = 20'000;

class EchoServer {
 public:
  // Starts listening on `bind`. `greeting` must be unique to this node and this check.
  static absl::StatusOr<std::unique_ptr<EchoServer>> Start(const Ip& bind, std::string greeting);
  ~EchoServer();

  uint16_t port() const;

 private:
  EchoServer() = default;
  void Run();

  std::string greeting_;
  Fd socket_;
  std::thread thread_;
};

}  // namespace muster::check
