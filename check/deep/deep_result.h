// Builds the result of one test of --deep on one GPU. The functions are pure, so any thread may
// call them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "check/common/check.pb.h"

namespace muster::check {

// Receives each result as soon as it is known, so that a later crash or hang does not lose it.
using ResultCallback = std::function<void(DeepResult)>;

// Returns a failure that describes `status` if that is an error, and otherwise a pass with
// `detail`.
DeepResult MakeDeepResult(const std::string& test, uint32_t gpu, const absl::Status& status,
                          const std::string& detail = "");
DeepResult MakeSkippedResult(const std::string& test, uint32_t gpu, const std::string& reason);

}  // namespace muster::check
