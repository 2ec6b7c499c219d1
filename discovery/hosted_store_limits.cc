#include "discovery/hosted_store_limits.h"

#include <unistd.h>

#include <algorithm>

namespace muster::discovery {

StoreLimits HostedStoreLimits(std::optional<uint64_t> job_bytes) {
  const auto memory = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  StoreLimits limits;
  limits.job_bytes = job_bytes.value_or(std::max(limits.job_bytes, memory / 2));
  // The rest is room for the launchers' own job and for the check.
  limits.bytes += limits.job_bytes;
  return limits;
}

}  // namespace muster::discovery
