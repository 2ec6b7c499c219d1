// Gives each node in the report a name that no other host has. The caller owns every argument.
// Nothing here keeps state or does I/O, so any thread may call it.
#pragma once

#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// Sets each node's `host` and `list_name`, from the scheduler's name for it if there is one, and
// otherwise from its host name. If different hosts would still share a name, they are named by
// address, and a warning is added.
void AssignUniqueNames(const std::vector<Inventory>& inventories, Report& report);

}  // namespace muster::check
