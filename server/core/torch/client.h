// One connection of a PyTorch client, as the key space that it uses sees it.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>

#include "server/core/common/context.h"
#include "server/core/kv/key_space.h"

namespace muster::core::torch {

// A wait or a barrier that has yet to be answered. The wire allows one per connection.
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
  // Of a large one.
  std::unique_ptr<Reservation> reservation = nullptr;
};

struct Client {
  // Sends `output`, unless the peer's own requests are being handled and more may follow.
  void Flush() {
    if (busy || output.empty()) return;
    context.effects.emplace_back(TorchOutput{link, std::exchange(output, {}), false});
  }

  Context& context;
  const LinkId link;
  // Its address stands for its host until gloo names that. The pid is zero before torch 2.5.
  v1::Process process;
  std::string output = {};
  bool busy = false;
  std::unique_ptr<Wait> wait = nullptr;
};

}  // namespace muster::core::torch
