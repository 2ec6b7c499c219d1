// The sections that the text report and the HTML report have in common. The functions are pure, so
// any thread may call them.
#pragma once

#include <string>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// The cells of a table. The first row holds the headings.
using Rows = std::vector<std::vector<std::string>>;

// Returns the one-line summary that follows "healthy:" or "failed:".
std::string Summarise(const Report& report);

// Returns lines that say how much was tested, and what was not.
std::vector<std::string> Caveats(const Report& report);

// Returns the table of nodes. Nodes whose cells would all be equal share one row.
Rows NodeRows(const Report& report);

// Returns the table of the whole group's test, with a row for each phase.
Rows PhaseRows(const Report& report);

// Returns the table of the speeds that --deep measured.
Rows GpuSpeedRows(const Report& report);

}  // namespace muster::check
