// A rank's two connections in a ring, found through the store and verified end to end.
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

class RingLinks {
 public:
  RingLinks(gpu::Watchdog& watchdog, std::string address)
      : watchdog_(watchdog), address_(std::move(address)) {}

  // Listens, and swaps a secret and addresses with the other ranks.
  absl::Status SwapAddresses();
  // Dials the next rank, and accepts the previous one.
  absl::Status Connect();

  // Sends `out` to the next rank while filling `in` from the previous one. With `relay`, the two
  // are one buffer, and each byte is sent once it has arrived.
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

  // What the connection from `rank` opens with.
  std::string Greeting(int rank) const;
  absl::Status DialNext();
  // Takes the previous rank's call, if it has come.
  void AnswerPrevious();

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
