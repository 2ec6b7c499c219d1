// Reads this host's InfiniBand, RoCE and EFA ports from sysfs.
#pragma once

#include <filesystem>
#include <utility>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// Each port and its folder, sorted by name. iWARP ports are left out, since NCCL cannot use them.
std::vector<std::pair<RdmaPort, std::filesystem::path>> ListRdmaPorts();

inline bool IsActive(const RdmaPort& port) { return port.state() == "ACTIVE"; }

// Whether the port is cabled and its link is up, but it has not been configured.
inline bool AwaitsSubnetManager(const RdmaPort& port) {
  return port.state() == "INIT" || port.state() == "ARMED";
}

}  // namespace muster::check
