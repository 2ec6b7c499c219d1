// Reads a job's nodes, and this node's rank among them, from the variables that a scheduler sets:
// Slurm, Kubeflow, a Kubernetes Indexed Job or SkyPilot.
//
// The functions are pure, so any thread may call them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "discovery/node_environment.h"

namespace muster::discovery {

struct Allocation {
  // The host of node 0.
  std::string head;
  // The port of the store on `head`. It is unset where jobs can share a host, since each must then
  // find a port of its own.
  std::optional<uint16_t> port;
  std::string job;
  int node_rank = 0;
  // The number of nodes, or zero if the scheduler does not say. `nodes_source` names the variable
  // that gave it.
  int nodes = 0;
  std::string nodes_source;
  // The hosts in node-rank order. Empty if the scheduler does not name them.
  std::vector<std::string> hosts;
  // OK if the scheduler started one process on each node. Otherwise it says why `nodes` cannot be
  // used as the number of launchers, as when Slurm starts several tasks on each node.
  absl::Status nodes_error;
  // Something that the user should be told about how the job was started. Empty if there is
  // nothing.
  std::string warning;
};

// Returns the name that the scheduler gives this job on all its hosts, or nullopt if it gives none.
std::optional<std::string> SchedulersJobName(const Allocation& allocation);

// Returns nullopt when no scheduler started this process. `nodes` is the number of nodes that the
// user gave, or zero.
absl::StatusOr<std::optional<Allocation>> ReadAllocation(const NodeEnvironment& environment,
                                                         int nodes);

}  // namespace muster::discovery
