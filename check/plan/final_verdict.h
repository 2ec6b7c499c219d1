// Turns the test results into the report's findings, its lists of good and bad hosts, and its
// overall verdict. The result depends only on the arguments, so every node reaches the same one.
//
// The caller owns every argument. Nothing here keeps state or does I/O, so any thread may call it.
#pragma once

#include "check/common/check.pb.h"
#include "check/plan/test_results.h"

namespace muster::check {

// `report` must already hold its nodes, and the findings about those that are ineligible or
// missing.
void AddFinalVerdict(const TestResults& results, Report& report);

}  // namespace muster::check
