// Finds this node's names, and its entry in the list of expected hosts. It keeps no state, so any
// thread may call it.
#pragma once

#include <string>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// Returns an inventory that holds only this node's names, its network identity, and the entries of
// `hosts` that refer to it by name or by address. DNS is asked only if the names alone do not
// single out an entry.
Inventory IdentifyThisNode(const std::vector<std::string>& hosts);

}  // namespace muster::check
