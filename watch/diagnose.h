// Says why a job has stalled or failed, from one report on each of its ranks. It states only what
// the reports show, and names no culprit where they do not show one. docs/hangs.md explains each
// kind of diagnosis.
//
// The functions are pure, so any thread may call them. Their cost is linear in the reports and in
// the sizes of the process groups.
#pragma once

#include <optional>

#include "absl/time/time.h"
#include "watch/groups.h"

namespace muster::watch {

// For a job in which no rank has made a call to a group for `quiet`. Returns nullopt if no rank
// waits for another and some rank has done other work in that time. It leaves `since` unset.
// `unmet_worlds` is from ScriptMistakeFinder, and is given in place of blaming the hardware.
std::optional<v1::Diagnosis> DiagnoseStall(
    const Reports& reports, absl::Duration quiet,
    const std::optional<v1::Diagnosis>& unmet_worlds = std::nullopt);

// Returns the ending of an attempt in which the worker of `first_rank` was the first to fail.
v1::Ending DiagnoseFailure(const Reports& reports, uint32_t first_rank,
                           const std::optional<v1::Diagnosis>& unmet_worlds = std::nullopt);
// Returns whether that ending could change in a moment, once some rank has finished exiting.
bool AwaitsExit(const Reports& reports);
// Returns the ending for a failure when nothing is known of the other ranks.
v1::Ending BlameFirstFailure(const RankReport& failed, uint32_t world_size);

// Returns the ending of an attempt that has been stalled for longer than `hang_timeout`.
v1::Ending EndingForHang(const v1::Diagnosis& stall, absl::Duration hang_timeout);

}  // namespace muster::watch
