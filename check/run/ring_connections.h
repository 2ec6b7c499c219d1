// A rank's two TCP connections in a ring: one to the next rank, and one from the previous rank. The
// ranks find each other through the store, and each end checks who the other is.
//
// The TCP ring backend owns it, and only the worker process's main thread uses it. The watchdog
// must outlive it.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/fd.h"
#include "gpu/watchdog.h"

namespace muster::check {

class RingConnections {
 public:
  RingConnections(gpu::Watchdog& watchdog, std::string address)
      : watchdog_(watchdog), address_(std::move(address)) {}

  // Starts listening, and exchanges a shared secret and addresses with the other ranks. Every rank
  // must call this before Connect().
  absl::Status ExchangeAddresses();
  // Dials the next rank, and accepts the previous one.
  absl::Status Connect();

  // Sends `out` to the next rank while filling `in` from the previous one. With `relay`, the two
  // are the same buffer, and each byte is forwarded once it has arrived. `doing` names the
  // operation in an error.
  absl::Status Exchange(absl::string_view doing, std::span<const std::byte> out,
                        std::span<std::byte> in, bool relay = false);

 private:
  struct Peer {
    int rank = 0;
    std::string host;
    uint16_t port = 0;
    std::vector<std::string> addresses;

    std::string Describe() const;
  };

  // Returns the text with which `rank` identifies itself at the start of a connection.
  std::string Greeting(int rank) const;
  // Gives `value` to the next rank and the previous one, and returns theirs in that order. Every
  // rank must call this.
  absl::StatusOr<std::vector<std::string>> TellNeighbours(const std::string& name,
                                                          const std::string& value);
  absl::Status DialNext();
  // Accepts the previous rank's connection, if one is waiting.
  void AcceptPrevious();

  gpu::Watchdog& watchdog_;
  const std::string address_;
  int rank_ = 0;
  std::string secret_;
  Peer next_;
  Peer previous_;
  Fd listener_;
  Fd to_next_;
  Fd from_previous_;
};

}  // namespace muster::check
