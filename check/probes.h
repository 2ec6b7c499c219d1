// Read-only looks at a node. Each adds to its probes, or to the traits that nodes should share.
#pragma once

#include <cstdint>
#include <string>

#include "check/check.pb.h"

namespace muster::check {

// Shared memory, limits, InfiniBand ports and NCCL's variables.
void ProbeHost(Node& node);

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
