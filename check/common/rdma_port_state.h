// Interprets the state of an InfiniBand, RoCE or EFA port. The functions are pure, so any thread
// may call them.
#pragma once

#include "check/common/check.pb.h"

namespace muster::check {

// Returns whether the port can carry traffic.
inline bool IsActive(const RdmaPort& port) { return port.state() == "ACTIVE"; }

// Returns whether the port is cabled and its link is up, but no subnet manager has configured it.
inline bool AwaitsSubnetManager(const RdmaPort& port) {
  return port.state() == "INIT" || port.state() == "ARMED";
}

}  // namespace muster::check
