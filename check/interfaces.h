// Lists this host's network interfaces, and says which of them NCCL and gloo would use.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "check/common/check.pb.h"

namespace muster::check {

// Whether `name` is in a list of NCCL's, which holds prefixes. "=" in front makes them whole names,
// and "^" those to leave out.
bool MatchesNcclList(absl::string_view pattern, const std::string& name);

// Completes `node`'s interfaces. If it has one already, that is NCCL's own choice and stays first.
// Otherwise the first is chosen by NCCL's rules. It fails as a software fault if NCCL_SOCKET_IFNAME
// or GLOO_SOCKET_IFNAME matches nothing, but lists the interfaces all the same.
absl::Status ListInterfaces(Node& node);

}  // namespace muster::check
