// Copies the tests' figures into the report, and says how far their speed could be judged. Pure.
#pragma once

#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "check/dossier.h"

namespace muster::check {

// `report` already says which nodes are usable.
void AddMeasurements(const Dossier& dossier, const Options& options, Report& report);

}  // namespace muster::check
