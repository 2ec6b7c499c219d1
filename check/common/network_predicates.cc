#include "check/common/network_predicates.h"

#include <algorithm>

#include "absl/strings/match.h"

namespace muster::check {

bool SupportsGpudirect(const Transport& transport) {
  return std::any_of(transport.adapters().begin(), transport.adapters().end(),
                     [](const auto& adapter) { return adapter.supports_gpudirect(); });
}

bool IsOnSockets(const Transport& transport) {
  return transport.network() == "Socket" || absl::StartsWith(transport.provider(), "tcp") ||
         transport.provider() == "sockets";
}

}  // namespace muster::check
