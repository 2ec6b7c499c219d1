// Reads this host's InfiniBand, RoCE and EFA ports from sysfs. It keeps no state, so any thread may
// call it.
#pragma once

#include <filesystem>
#include <utility>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// Returns each port with its folder in sysfs, sorted by name. iWARP ports are left out, since NCCL
// cannot use them.
std::vector<std::pair<RdmaPort, std::filesystem::path>> ListRdmaPorts();

}  // namespace muster::check
