// Checks a request against the rules that hold whatever the store contains, such as the limits on
// sizes. The store checks every request. The C++ client checks them before sending, because gRPC
// would refuse to carry some. The functions are pure.
#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "muster/v1/store.pb.h"

namespace muster {

absl::Status Validate(const v1::Request& request);
// These make three of its checks for a caller that does not hold the bytes yet.
absl::Status ValidateRequestSize(size_t bytes);
absl::Status ValidateKeySize(size_t bytes);
absl::Status ValidateValueSize(size_t bytes);

// `what` is a phrase such as "job name". An empty name passes.
absl::Status ValidateName(absl::string_view what, absl::string_view name);

}  // namespace muster
