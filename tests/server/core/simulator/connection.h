// A simulated connection between a client and the store. As on TCP, what arrives is in order, and a
// cut loses the rest. The Simulation and one SimulatedClient share it, on one thread.
#pragma once

#include <deque>

#include "absl/time/time.h"
#include "server/core/common/commands.h"

namespace muster::sim {

struct Connection {
  core::LinkId link = 0;
  std::deque<v1::Request> to_store = {};
  std::deque<v1::Reply> to_client = {};
  // Nothing moves on it before then.
  absl::Time stalled_until = absl::InfinitePast();
  bool opened = false;
  // Each side learns of the other's end after all that was sent before it.
  bool client_gone = false;
  bool store_gone = false;
};

}  // namespace muster::sim
