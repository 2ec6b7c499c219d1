// Compares the error counters that --deep reads before and after its tests. The function is pure,
// so any thread may call it.
#pragma once

#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// Returns one result for each entry of `before`. It fails if a fatal counter rose, or if the
// counters could no longer be read. It is a warning if another counter rose, or if a fatal Xid
// error was logged before the check.
DeepResults CompareCounters(const std::vector<Counters>& before,
                            const std::vector<Counters>& after);

}  // namespace muster::check
