// The checks that a request must pass whatever the store holds. The store applies them to every
// request, and the C++ client applies them first, since gRPC would not even carry some.
#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "muster/v1/store.pb.h"

namespace muster {

absl::Status Validate(const v1::Request& request);
absl::Status ValidateRequestSize(size_t bytes);

// `what` is a phrase such as "job name". An empty name passes.
absl::Status ValidateName(absl::string_view what, absl::string_view name);

}  // namespace muster
