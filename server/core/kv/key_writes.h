// The requests that change keys. Each applies whole or, if refused, not at all.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "muster/v1/store.pb.h"
#include "server/core/kv/key_view.h"

namespace muster::core {

// `request` must be a set, add, compare-and-set, append or delete. Its values are moved out.
//
// A key that `view` hides counts as absent, and the reply warns of that. If an add, an append or a
// conditional set then replaces it, its value is kept in the key "muster/earlier/ATTEMPT/KEY".
absl::StatusOr<v1::Reply> ApplyWrite(KeySpace& keys, const KeyView& view, v1::Request& request);

// The keys that `request` may change.
std::vector<absl::string_view> KeysWrittenBy(const v1::Request& request);

}  // namespace muster::core
