// Reports the expected hosts that never joined the check. The caller owns every argument. Nothing
// here keeps state or does I/O, so any thread may call it.
#pragma once

#include <string>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// Adds a MISSING finding if fewer than `needed` nodes joined, or if `hosts_required` is set and one
// of `hosts` did not join. The finding names the absent entries of `hosts`.
void FindMissingHosts(const std::vector<Inventory>& inventories,
                      const std::vector<std::string>& hosts, bool hosts_required, int needed,
                      Report& report);

}  // namespace muster::check
