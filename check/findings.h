// Adds findings to a report, and names its nodes.
#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "check/check.pb.h"

namespace muster::check {

// "gpu-[01-03]".
std::string NameNodes(const Report& report, const std::vector<int>& nodes);

// The message is `nodes`' names, unless there are none, and `error`'s headline. Their verdicts
// become at least `verdict`.
Finding& AddFinding(Report& report, Verdict verdict, const std::vector<int>& nodes,
                    const Error& error);

// "bad node".
std::string NameOf(Verdict verdict);

// "0.42 GB/s".
std::string FormatBandwidth(double gigabytes_per_second);

}  // namespace muster::check
