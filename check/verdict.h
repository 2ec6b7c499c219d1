// Turns what all the nodes said into the report. Pure, so every node reaches the same one.
#pragma once

#include <vector>

#include "check/check.pb.h"

namespace muster::check {

// Chooses the backend and numbers the ranks. The test may go ahead only if there are no findings.
Report JudgeInventories(const std::vector<Inventory>& inventories);

// Completes `report` with the result of each of its nodes.
void JudgeResults(const std::vector<NodeResult>& results, Report& report);

}  // namespace muster::check
