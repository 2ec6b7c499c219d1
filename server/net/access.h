// Who may use a store, judged by the address that they call from.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "base/address.h"

namespace muster::net {

// The ranges that are not routed on the internet.
const std::vector<Subnet>& PrivateSubnets();

class Access {
 public:
  // Admits this host, and `allowed`.
  explicit Access(std::vector<Subnet> allowed);

  // The error tells the caller the address seen and the flag that admits it.
  absl::Status Check(const Ip& peer) const;

 private:
  std::vector<Subnet> allowed_;
};

}  // namespace muster::net
