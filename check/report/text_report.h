// The check's report for people: the verdict first, then the evidence.
#pragma once

#include <string>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// Coloured if stdout is a terminal.
std::string Render(const Report& report);

// One page, which needs nothing from outside itself.
std::string RenderHtml(const Report& report);

// The parts that the two share. A table's first row is its headings.
using Rows = std::vector<std::vector<std::string>>;
std::string Summarise(const Report& report);
// What was not tested.
std::vector<std::string> Caveats(const Report& report);
// Nodes of which the same is known share a row.
Rows NodeRows(const Report& report);
Rows PhaseRows(const Report& report);
Rows GpuSpeedRows(const Report& report);

}  // namespace muster::check
