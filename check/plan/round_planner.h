// Chooses the tests of the next round. Each node is first tested alone. Then nodes are tested in
// pairs until each is known to be healthy or faulty, links in doubt are retested, and finally the
// whole group is tested. classification.h gives the rules for what a result proves.
//
// The function is pure and takes its seed from the history, so every node computes the same plan
// without communicating, and any thread may call it.
#pragma once

#include "check/plan/test_history.h"

namespace muster::check {

// Returns the next round. It has no tests once there is nothing more to learn.
Round PlanNextRound(const TestHistory& history);

}  // namespace muster::check
