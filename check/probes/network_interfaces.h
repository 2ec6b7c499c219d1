// Lists this host's network interfaces, and works out which of them NCCL and gloo would use. The
// caller owns the arguments, and no state is kept, so any thread may call it.
#pragma once

#include "absl/status/status.h"
#include "check/common/check.pb.h"

namespace muster::check {

// Adds this host's interfaces to `node`, with the one that NCCL would use first. If `node` already
// has an interface, NCCL itself has chosen that one, and it stays first. Otherwise the choice
// follows NCCL's rules. Returns a software fault if NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME
// matches nothing, but lists the interfaces even then.
absl::Status ListInterfaces(Node& node);

}  // namespace muster::check
