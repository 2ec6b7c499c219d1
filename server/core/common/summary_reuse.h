// Decides how long a summary of many things, such as all the ranks that a job has lost, may be
// reused. If each of N waiters built its own, their reports would cost N times N.
//
// The function is pure, so any thread may call it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/time/time.h"

namespace muster::core {

// Returns whether a summary of `items` things that was built `age` ago may stand in for a new one.
// A small summary never may. A large one may for about ten times as long as it took to build.
inline bool MayReuseSummary(size_t items, absl::Duration age) {
  constexpr size_t kItemsMin = 64;
  return items > kItemsMin && age < absl::Microseconds(10) * static_cast<int64_t>(items);
}

}  // namespace muster::core
