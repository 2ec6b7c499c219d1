// Works out from all the nodes' descriptions what each needs to start its workers, and how the
// nodes differ. The function is pure.
#pragma once

#include <string>
#include <vector>

#include "launcher/agent/peer.pb.h"

namespace muster::launcher {

// Returns a StartInfo for each of `nodes`, which are in node-rank order. `program` is for messages.
std::vector<StartInfo> PlanStart(const std::vector<NodeInfo>& nodes,
                                 const std::string& master_address, const std::string& program);

}  // namespace muster::launcher
