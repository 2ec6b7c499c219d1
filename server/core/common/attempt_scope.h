// Says which attempt a client works for, which decides the keys that it sees. These are plain
// values.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace muster::core {

// Returns "RUN_ID/NUMBER", which tells an attempt from every other attempt of its job.
inline std::string AttemptName(absl::string_view run_id, uint64_t number) {
  return absl::StrCat(run_id, "/", number);
}

struct AttemptScope {
  // The AttemptName() of the attempt that the client works for. It is empty for a client outside
  // any attempt, such as a user's shell.
  std::string attempt = {};
  // Whether the client has asked to see the keys of other attempts too.
  bool all_attempts = false;
};

}  // namespace muster::core
