// Read-only looks at a node. Each adds to its probes, or to the traits that nodes should share.
#pragma once

#include <cstdint>
#include <string>

#include "check/common/check.pb.h"

namespace muster::check {

// The traits in which nodes may differ under --allow-uneven.
inline constexpr const char* kGpusTrait = "GPUs";
inline constexpr const char* kNvlinksTrait = "NVLinks up, by GPU";
inline constexpr const char* kRdmaPortsTrait = "active RDMA ports";

// It is listed only where it fails or is skipped, in place of all the others of a GPU.
inline constexpr const char* kGpuHealthProbe = "GPU health";
// It warns if other processes use the GPU.
inline constexpr const char* kOtherUsersProbe = "other users";

// RDMA ports, shared memory, limits, and whether the tests' `bytes_needed` of memory are free.
void ProbeHost(uint64_t bytes_needed, Node& node);

// Adds this process's NCCL variables to the inventory and to its node's traits.
void ReadNcclVariables(Inventory& inventory);

// The health of `node`'s GPUs, through NVML, which can hang: call it in a worker process.
void ProbeGpus(uint64_t bytes_needed, Node& node);

inline Probe& AddProbe(Node& node, const std::string& name, Probe::Result result,
                       const std::string& detail, const std::string& hint = "") {
  Probe& probe = *node.add_probes();
  probe.set_name(name);
  probe.set_result(result);
  probe.set_detail(detail);
  if (result >= Probe::WARNING) probe.set_hint(hint);
  return probe;
}

}  // namespace muster::check
