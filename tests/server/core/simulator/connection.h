// A simulated connection. As on TCP, what arrives is in order, and a cut loses the rest.
#pragma once

#include <deque>

#include "absl/time/time.h"
#include "server/core/common/commands.h"

namespace muster::sim {

struct Wire {
  core::LinkId link = 0;
  std::deque<v1::Request> up = {};
  std::deque<v1::Reply> down = {};
  // Nothing moves on it before then.
  absl::Time stalled_until = absl::InfinitePast();
  bool opened = false;
  // Each side learns of the other's end after all that was sent before it.
  bool client_gone = false;
  bool store_gone = false;
};

}  // namespace muster::sim
