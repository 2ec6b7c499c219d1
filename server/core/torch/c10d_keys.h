// What is known of the keys that PyTorch writes for itself. Their layout is private to PyTorch, so
// it serves only to tidy and to diagnose: a key that is not recognised is simply kept.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace muster::core::torch {

// PyTorch's NCCL backend polls this key outside every prefix, and aborts the job if it exists.
inline constexpr absl::string_view kDumpKey = "/exception_dump";

// The group of keys, which live and die together, that `key` belongs to: one for all process
// groups, and one for the agents of each torchrun id. Nothing for a key of the user's.
std::optional<std::string> FamilyOf(absl::string_view key);

// What a write says about its writer.
struct Claim {
  bool is_node = false;
  uint32_t rank = 0;
  // Zero or empty if the write does not tell.
  uint32_t world_size = 0;
  std::string host = {};
};
std::optional<Claim> ClaimOf(absl::string_view key, absl::string_view value);

// Whether `key` is where one of torchrun's agents describes itself. Agent 0 waits for them all.
bool IsAgentKey(absl::string_view key);

}  // namespace muster::core::torch
