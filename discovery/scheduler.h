// What a scheduler's environment says about this job: Slurm, Kubeflow, a Kubernetes Indexed Job or
// SkyPilot. The functions are pure, so any thread may call them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "discovery/node_context.h"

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
  // Something that the user should be told about how the job was started. Empty if there is
  // nothing.
  std::string warning;
};

// The name that the scheduler gives this job on all its hosts, if it gives one.
std::optional<std::string> SchedulersJobName(const Allocation& allocation);

// Returns nullopt when no scheduler started this process. `nodes` is the number of nodes that the
// user gave, or zero.
absl::StatusOr<std::optional<Allocation>> ReadAllocation(const NodeContext& context, int nodes);

}  // namespace muster::discovery
