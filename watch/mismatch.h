// Finds a collective for which the ranks of a group made different calls.
//
// The function is pure. Its result points into its arguments, which must outlive it.
#pragma once

#include <optional>
#include <vector>

#include "watch/groups.h"

namespace muster::watch {

struct Mismatch {
  struct Variant {
    // Null for ranks of which it is known only that they were sent more data than they expected.
    const Call* call;
    Ranks ranks;
  };
  const Group* group;
  uint64_t number;
  // The variant with the most ranks comes last.
  std::vector<Variant> variants;
  // Whether that one has enough ranks for the others to count as wrong.
  bool has_majority;
};

// Returns the earliest mismatch of some group. A call that has finished on every rank counts only
// with `includes_finished`, since it cannot be what a rank waits for.
std::optional<Mismatch> FindMismatch(const Reports& reports, const std::vector<Group>& groups,
                                     bool includes_finished);

}  // namespace muster::watch
