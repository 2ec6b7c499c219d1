// One node's part in `muster check`: answer the roll call, compare inventories, run this node's
// workers, and share their results. It uses the store through the public client alone.
#pragma once

#include "absl/status/statusor.h"
#include "check/check.pb.h"
#include "check/options.h"

namespace muster::check {

// Every node gets the same report. An error means that the nodes could not meet or finish together.
absl::StatusOr<Report> RunCheck(const Options& options);

}  // namespace muster::check
