// The requests that change keys. Each applies whole or, if refused, not at all.
#pragma once

#include "absl/status/statusor.h"
#include "muster/v1/store.pb.h"
#include "server/core/key_space.h"

namespace muster::core {

// `request` must be a set, add, compare-and-set, append or delete. Its values are moved out.
absl::StatusOr<v1::Reply> ApplyWrite(KeySpace& keys, v1::Request& request);

}  // namespace muster::core
