// Copies a store's whole state between folders and etcd, for `muster copy-state`.
//
// The function blocks and keeps no state, so any thread may call it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "server/state_place.h"

namespace muster {

struct CopiedState {
  size_t jobs = 0;
  uint64_t keys = 0;
};

// Copies the state as it was at one commit, all of it or none. It leaves `from` as it is, and fails
// if `to` holds a state already. A store may be running on `from` only if that is in etcd.
absl::StatusOr<CopiedState> CopyState(const StatePlace& from, const StatePlace& to);

}  // namespace muster
