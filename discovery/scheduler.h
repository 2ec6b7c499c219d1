// What a scheduler's environment says about this job: Slurm, Kubeflow, a Kubernetes Indexed Job or
// SkyPilot.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::discovery {

struct Allocation {
  // The host of node 0.
  std::string head;
  // Where it listens. Unset where jobs can share a host, so that each must find a port of its own.
  std::optional<uint16_t> port;
  std::string job;
  int node_rank = 0;
  // Zero if the scheduler does not say. The source is the variable that does.
  int nodes = 0;
  std::string nodes_source;
  // By node rank, where known.
  std::vector<std::string> hosts;
  // Why its count of nodes cannot be relied on, if it cannot.
  absl::Status objection;
};

// The name that the scheduler gives this job on all its hosts, if it gives one.
std::optional<std::string> SchedulersJobName();

// Nothing outside a scheduler. `nodes` is the number that the user gave, or zero.
absl::StatusOr<std::optional<Allocation>> ReadAllocation(int nodes);

}  // namespace muster::discovery
