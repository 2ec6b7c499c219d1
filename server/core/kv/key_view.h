// Decides which of a job's keys one client sees.
//
// A restarted worker must not read the port, the leader or the counter that the last attempt's
// workers left behind. So each key records the attempt whose worker wrote it, and is hidden from
// the workers of other attempts. Keys that were set from outside any attempt are seen by everyone,
// and a client outside any attempt sees every key.
//
// A KeyView is a plain value.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "muster/v1/store.pb.h"
#include "server/core/common/attempt_scope.h"
#include "server/core/kv/key_space.h"

namespace muster::core {

struct KeyView : AttemptScope {
  bool Hides(const KeySpace& keys, absl::string_view key) const;
  // Returns the key's value, or null if the key is absent or hidden.
  const std::string* Find(const KeySpace& keys, absl::string_view key) const {
    return Hides(keys, key) ? nullptr : keys.Find(key);
  }
};

// Says why a worker does not see `key`, and how it could.
v1::Problem ExplainHiddenKey(const KeySpace& keys, absl::string_view key);

}  // namespace muster::core
