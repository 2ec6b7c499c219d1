#include "base/stable_hash.h"

namespace muster {

// Nodes that run different releases derive their job's port from this, so the formula cannot be
// exchanged for a library's. absl::Hash and std::hash do not promise a stable value in any case.
uint32_t HashOfName(absl::string_view name, uint32_t count) {
  uint64_t hash = 0;
  for (const char c : name) hash = (hash * 131 + static_cast<unsigned char>(c)) % count;
  return static_cast<uint32_t>(hash);
}

}  // namespace muster
