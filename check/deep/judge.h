// Turns the results of one stage of --deep into probes and findings. Pure.
//
// A GPU is blamed only where another of its model passed the same test. If all fail it, the test
// itself may be at fault, and the verdict is "cannot tell".
#pragma once

#include <map>

#include "check/common/check.pb.h"

namespace muster::check {

// `results` is by node.
void JudgeDeepResults(const std::map<int, DeepResults>& results, Report& report);

}  // namespace muster::check
