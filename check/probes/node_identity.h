// Finds this node's names, and the addresses under which it meets the store. It keeps no state, so
// any thread may call it.
#pragma once

#include <string>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// Returns an inventory that holds only those, and this node's network identity. `listed_as` is as
// in JoinOptions, and `known_addresses` as in Membership::addresses.
Inventory IdentifyThisNode(const std::vector<std::string>& listed_as,
                           const std::vector<std::string>& known_addresses,
                           const std::string& store_address);

}  // namespace muster::check
