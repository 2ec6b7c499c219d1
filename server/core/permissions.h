// Whether a caller's rights allow a request.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "muster/v1/store.pb.h"
#include "server/core/common/options.h"
#include "server/core/common/rights.h"

namespace muster::core {

// `job` is the one that the request is for.
absl::Status CheckPermitted(const Options& options, const Rights& rights, const std::string& job,
                            const v1::Request& request);

// Leaves only whether each job's nodes are joining or running, which tells an applicant that it
// has missed their check.
void RedactForApplicant(v1::StoreStatus& status);

}  // namespace muster::core
