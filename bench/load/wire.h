// Plain TCP for players, all on one epoll instance.
#pragma once

#include <string>
#include <string_view>

#include "base/fd.h"
#include "bench/load/side.h"
#include "bench/load/task.h"

namespace muster::bench {

class WireSide : public Side {
 public:
  WireSide();

  bool Poll(absl::Time deadline) override;

 private:
  friend class Wire;

  const Fd epoll_;
};

// One connection. It must not move once it is open.
class Wire {
 public:
  explicit Wire(WireSide& side) : side_(side) {}

  void Open(uint16_t port);
  Task Send(std::string_view bytes);
  // The next bytes must be these. `what` names them, for the error.
  Task Expect(std::string_view bytes, std::string_view what);
  Task Read(size_t count, std::string& bytes);
  // Reads up to the end of `marker`.
  Task ReadThrough(std::string_view marker, std::string& bytes);

 private:
  // Adds at least a byte to `input_`.
  Task Fill();

  WireSide& side_;
  Fd socket_;
  Event ready_;
  // The last read emptied the socket, so another is pointless until epoll says otherwise.
  bool drained_ = true;
  std::string input_;
};

}  // namespace muster::bench
