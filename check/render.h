// The check's report as text for a terminal or a log: the verdict first, then the evidence.
#pragma once

#include <string>

#include "check/check.pb.h"

namespace muster::check {

// Coloured if stdout is a terminal.
std::string Render(const Report& report);

}  // namespace muster::check
