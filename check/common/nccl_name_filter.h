// Matches a name against a filter in the syntax of NCCL_SOCKET_IFNAME and NCCL_IB_HCA. The function
// is pure, so any thread may call it.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace muster::check {

// Returns whether `pattern`, a comma-separated list of prefixes, selects `name`. A leading "=" asks
// for whole names, and a leading "^" selects the names that do not match. For example, "eth,ib" and
// "^docker" both select "eth0", and "=eth" does not. A ":PORT" after an entry is ignored.
bool MatchesNcclList(absl::string_view pattern, const std::string& name);

}  // namespace muster::check
