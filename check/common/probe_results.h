// Records the result of a probe, and names the probes and traits that several parts of the check
// refer to. A probe is one read-only look at a node, such as its ECC error count. A trait is a
// property that should be the same on all nodes, such as the driver's version.
//
// The caller owns every argument. Nothing here keeps state or does I/O, so any thread may call it.
#pragma once

#include <string>

#include "check/common/check.pb.h"

namespace muster::check {

// The traits in which nodes may differ under --allow-uneven.
inline constexpr const char* kGpusTrait = "GPUs";
inline constexpr const char* kNvlinksTrait = "NVLinks up, by GPU";
inline constexpr const char* kRdmaPortsTrait = "active RDMA ports";

// This probe stands in for all of a GPU's other probes when they cannot be run, so it appears only
// as failed or skipped.
inline constexpr const char* kGpuHealthProbe = "GPU health";
// This probe warns if other processes use the GPU.
inline constexpr const char* kOtherUsersProbe = "other users";

// Appends a probe to `node`, and returns it. `hint` is kept only for a warning or a failure.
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
