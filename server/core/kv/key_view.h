// Which of a job's keys one client sees.
//
// A restarted worker must not take the port, the leader or the count that the last attempt's
// workers left. So a key remembers the attempt whose worker wrote it, and is hidden from the
// workers of other attempts. Keys set from outside are seen by all, and clients outside see every
// key.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "muster/v1/store.pb.h"
#include "server/core/kv/key_space.h"

namespace muster::core {

// "RUN_ID/NUMBER".
std::string AttemptName(absl::string_view run_id, uint64_t number);

struct KeyView {
  bool Hides(const KeySpace& keys, absl::string_view key) const;
  // Null if the key is absent or hidden.
  const std::string* Find(const KeySpace& keys, absl::string_view key) const {
    return Hides(keys, key) ? nullptr : keys.Find(key);
  }

  // The AttemptName() of the attempt that the client works for. Empty if it is outside.
  std::string attempt = {};
  bool all_attempts = false;
};

// Says why a worker does not see `key`, and how it could.
v1::Problem ExplainHiddenKey(const KeySpace& keys, absl::string_view key);

}  // namespace muster::core
