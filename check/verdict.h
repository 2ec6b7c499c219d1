// Turns the dossier into the report's findings and lists. Pure, so every node reaches the same.
#pragma once

#include "check/common/check.pb.h"
#include "check/dossier.h"

namespace muster::check {

// `report` already holds its nodes, and the findings on those that are unfit or missing.
void Conclude(const Dossier& dossier, Report& report);

}  // namespace muster::check
