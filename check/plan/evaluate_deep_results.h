// Turns the results of one stage of --deep into probes and findings.
//
// A GPU is blamed only if another GPU of its model passed the same test. If all of them fail it,
// the test itself may be at fault, and the verdict is "cannot tell".
//
// The caller owns every argument. Nothing here keeps state or does I/O, so any thread may call it.
#pragma once

#include <map>

#include "check/common/check.pb.h"

namespace muster::check {

// Compares `results`, which are keyed by node rank, and adds the outcome to `report`.
void EvaluateDeepResults(const std::map<int, DeepResults>& results, Report& report);

}  // namespace muster::check
