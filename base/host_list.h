// Lists of host names in Slurm's notation, such as "gpu-[01-03,07],login".
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster {

// Expands a list in its own order. Commas and white space separate names; a name may hold several
// bracketed groups.
absl::StatusOr<std::vector<std::string>> ExpandHosts(absl::string_view list);

// The distinct names among `hosts`, in natural order, folded into ranges.
std::string FoldHosts(std::vector<std::string> hosts);

// `host` without its domain, so that "gpu-01" matches "gpu-01.cluster". An IP address stays whole.
absl::string_view ShortHostName(absl::string_view host);

}  // namespace muster
