// Expands and folds lists of host names in Slurm's notation, such as "gpu-[01-03,07],login".
//
// The functions are pure, so any thread may call them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster {

// Returns the names in `list`, in the order written. Commas and white space separate names, and a
// name may hold several bracketed groups, as in "rack[1-2]node[0-3]".
absl::StatusOr<std::vector<std::string>> ExpandHosts(absl::string_view list);

// Returns the distinct names among `hosts` in natural order, with consecutive numbers folded into
// ranges. For example, n2, n1 and n5 become "n[1-2,5]".
std::string FoldHosts(std::vector<std::string> hosts);

// Returns `host` without its domain, so that "gpu-01" matches "gpu-01.cluster". An IP address is
// returned whole.
absl::string_view ShortHostName(absl::string_view host);

}  // namespace muster
