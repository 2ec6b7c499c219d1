// The state of one PyTorch client that its TcpStore needs: its pending output, and what it waits
// for.
//
// The `Connections` object owns it. Only the thread that calls the Store may use it.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>

#include "server/core/common/context.h"
#include "server/core/kv/key_space.h"

namespace muster::core::torch {

// A wait or a barrier that has yet to be answered. The protocol allows one on each connection.
struct Wait {
  struct Key {
    std::string name;
    // Unset once the key has been written, and for a barrier.
    std::optional<KeySpace::Listener> listener;
  };

  absl::Time since;
  bool at_barrier = false;
  std::list<Key> keys = {};
  size_t unwritten = 0;
  // Null unless the wait is large enough to count against the quota.
  std::unique_ptr<Reservation> reservation = nullptr;
};

struct Client {
  // Sends `output`, unless this client's own requests are being handled and more output may follow.
  void Flush() {
    if (busy || output.empty()) return;
    context.effects.emplace_back(TorchOutput{link, std::exchange(output, {}), false});
  }

  Context& context;
  const LinkId link;
  // `host` is the client's IP address, until the client writes a gloo key that holds its host name.
  // `pid` is zero for PyTorch before 2.5, which does not send it.
  v1::Process process;
  std::string output = {};
  // Whether this client's own requests are being handled at this moment.
  bool busy = false;
  std::unique_ptr<Wait> wait = nullptr;
};

}  // namespace muster::core::torch
