// Renders the check's report for people to read, with the verdict first and the evidence after it.
// The functions keep no state, so any thread may call them.
#pragma once

#include <string>

#include "check/common/check.pb.h"

namespace muster::check {

// Returns what every node needs of the report.
Summary MakeSummary(const Report& report);

// Returns the report as text, which is coloured if stdout is a terminal.
std::string Render(const Summary& summary);

// Returns the report as one self-contained HTML page.
std::string RenderHtml(const Report& report);

}  // namespace muster::check
