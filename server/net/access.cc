#include "server/net/access.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/this_host.h"

namespace muster::net {

const std::vector<Subnet>& PrivateSubnets() {
  static const auto& subnets =
      *new std::vector<Subnet>{*Subnet::Parse("10.0.0.0/8"), *Subnet::Parse("172.16.0.0/12"),
                               *Subnet::Parse("192.168.0.0/16"), *Subnet::Parse("100.64.0.0/10"),
                               *Subnet::Parse("fc00::/7")};
  return subnets;
}

Access::Access(std::vector<Subnet> allowed) : allowed_(std::move(allowed)) {
  // A local process that dials one of these calls from it, not from loopback.
  for (const Interface& interface : Interfaces()) allowed_.emplace_back(interface.ip);
}

absl::Status Access::Check(const Ip& peer) const {
  if (peer.is_loopback() ||
      std::any_of(allowed_.begin(), allowed_.end(),
                  [&peer](const Subnet& net) { return net.Contains(peer); })) {
    return absl::OkStatus();
  }
  return Error(absl::StatusCode::kPermissionDenied,
               "the store does not admit callers from " + peer.ToString())
      .Hint(absl::StrCat("start the store with `--allow ", peer.ToString(),
                         "`, or with a range that covers all your nodes"));
}

}  // namespace muster::net
