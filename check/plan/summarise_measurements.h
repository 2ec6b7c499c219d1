// Copies the tests' measurements into the report, and adds caveats about what was not fully tested.
// The caller owns every argument. Nothing here keeps state or does I/O, so any thread may call it.
#pragma once

#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "check/plan/test_results.h"

namespace muster::check {

// Call this after AddFinalVerdict(), since it needs to know which nodes are usable.
void AddMeasurements(const TestResults& results, const Options& options, Report& report);

}  // namespace muster::check
