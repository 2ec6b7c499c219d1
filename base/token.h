// The secret that a store and its clients share. No error made here shows it.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster {

inline constexpr const char* kTokenVariable = "MUSTER_TOKEN";

// `text` without the white space around it. `source` says where it came from, for errors.
absl::StatusOr<std::string> ParseToken(absl::string_view text, absl::string_view source);

// Empty if the variable is not set.
absl::StatusOr<std::string> TokenFromEnvironment();

// 64 hexadecimal digits that only a holder of `token` can make from `text`.
std::string Sign(absl::string_view token, absl::string_view text);

}  // namespace muster
