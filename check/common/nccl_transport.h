// Answers questions about a Transport, which describes the network that NCCL chose for one node.
// The functions are pure, so any thread may call them.
#pragma once

#include "check/common/check.pb.h"

namespace muster::check {

// Returns whether any of the network adapters supports GPUDirect RDMA.
bool SupportsGpudirect(const Transport& transport);

// Returns whether the network is TCP, either through NCCL's own sockets or through a plugin.
bool IsOnSockets(const Transport& transport);

}  // namespace muster::check
