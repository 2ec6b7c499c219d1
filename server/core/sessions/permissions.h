// Decides whether a caller's rights allow a request. The function is pure.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "muster/v1/store.pb.h"
#include "server/core/common/options.h"
#include "server/core/common/rights.h"

namespace muster::core {

// `job` is the job that the request is for, after defaults have been applied.
absl::Status CheckPermitted(const Options& options, const Rights& rights, const std::string& job,
                            const v1::Request& request);

}  // namespace muster::core
