// Says in one word how an attempt of `muster run` ended, and who was at fault. `muster history`,
// the status page and `muster run --result` all use these functions, which are pure.
#pragma once

#include <optional>
#include <string>

#include "muster/v1/store.pb.h"

namespace muster {

v1::AttemptRecord::Result ResultOf(const v1::Ending& ending);
// Returns nullopt if the evidence names nobody.
std::optional<v1::Culprit> CulpritOf(const v1::Ending& ending);

// Returns text such as "hung" or "lost a node".
std::string Describe(v1::AttemptRecord::Result result);
// Returns text such as "rank 3 (gpu-04), exit code 7".
std::string Describe(const v1::Culprit& culprit);
// Returns text such as "gpu-04 is excluded: it failed a check".
std::string Describe(const v1::Exclusion& exclusion);
// Returns a sentence on the latest run: its result, its length and its share of time in attempts.
std::string DescribeRun(const v1::JobHistory& history);

}  // namespace muster
