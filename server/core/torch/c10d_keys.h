// Recognises the keys that PyTorch's c10d and torchrun write for themselves.
//
// Their layout is private to PyTorch, so the store uses it only to delete stale keys and to
// diagnose. A key that is not recognised is simply kept. The functions are pure.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace muster::core::torch {

// PyTorch's NCCL backend polls this key outside every prefix, and aborts the job if it exists.
inline constexpr absl::string_view kDumpKey = "/exception_dump";

// Returns the name of the group that `key` belongs to, or nullopt for a key of the user's. The keys
// of a group become stale together. There is one group for all process groups, and one for the
// agents of each torchrun id.
std::optional<std::string> KeyGroupOf(absl::string_view key);

// What a write shows about the process that made it.
struct RankClaim {
  bool is_node = false;
  uint32_t rank = 0;
  // These two are zero or empty if the write does not show them.
  uint32_t world_size = 0;
  std::string host = {};
};
std::optional<RankClaim> RankClaimOf(absl::string_view key, absl::string_view value);

// Returns whether `key` is one in which a torchrun agent describes itself. Agent 0 waits for all of
// those.
bool IsAgentKey(absl::string_view key);

}  // namespace muster::core::torch
