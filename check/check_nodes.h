// Gathers a job's nodes for a check, for `muster check` and for `muster run --check`.
#pragma once

#include "absl/status/statusor.h"
#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "discovery/store_locator.h"

namespace muster::check {

// At the deadline it tests the nodes that came.
absl::StatusOr<Report> CheckNodes(discovery::StoreLocator& locator, const Options& options,
                                  absl::Duration timeout);

// Fails if this node should stay out of the job, or if too few nodes are fit for it.
absl::Status CheckBeforeRun(const Options& options, absl::Duration last_call,
                            absl::Duration join_timeout, discovery::StoreLocator& locator,
                            const Deadline& deadline);

}  // namespace muster::check
