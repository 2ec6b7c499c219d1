// Answers yes-or-no questions about a node's network: about an InfiniBand, RoCE or EFA port, and
// about a Transport, which describes the network that NCCL chose. The functions are pure, so any
// thread may call them.
#pragma once

#include "check/common/check.pb.h"

namespace muster::check {

// Returns whether the port can carry traffic.
inline bool IsActive(const RdmaPort& port) { return port.state() == "ACTIVE"; }

// Returns whether the port is cabled and its link is up, but no subnet manager has configured it.
inline bool AwaitsSubnetManager(const RdmaPort& port) {
  return port.state() == "INIT" || port.state() == "ARMED";
}

// Returns whether any of the network adapters supports GPUDirect RDMA.
bool SupportsGpudirect(const Transport& transport);

// Returns whether the network is TCP, either through NCCL's own sockets or through a plugin.
bool IsOnSockets(const Transport& transport);

}  // namespace muster::check
