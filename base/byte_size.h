// Parses and formats sizes in bytes. The functions are pure, so any thread may call them.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster {

// Returns a rounded size, such as "512 B", "1.5 KiB" or "64 MiB".
std::string FormatBytes(uint64_t bytes);

// Parses a size such as "4096", "8K", "32M" or "1.5 GiB". All units are powers of 1024, as in
// nccl-tests.
absl::StatusOr<uint64_t> ParseBytes(absl::string_view text);

}  // namespace muster
