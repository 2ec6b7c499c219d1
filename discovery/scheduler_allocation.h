// Reads a job's nodes, and this node's rank among them, from the variables that a scheduler sets:
// Slurm, mpirun, Kubeflow, a Kubernetes Indexed Job or SkyPilot.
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
  enum class Source { kSlurmStep, kMpirun, kSkyPilot, kPyTorchJob, kIndexedJob };

  Source source = Source::kSlurmStep;
  // The host of the job's store. It is empty if the scheduler names none.
  std::string head;
  // Whether that is this node. If this is unset, the address of `head` decides.
  std::optional<bool> is_head;
  // The port of the store on `head`. It is unset where jobs can share a host, since each must then
  // find a port of its own.
  std::optional<uint16_t> port;
  std::string job;
  std::optional<int> node_rank;
  // The number of nodes, or zero if the scheduler does not say. `nodes_source` names the variable
  // that gave it.
  int nodes = 0;
  std::string nodes_source;
  // The hosts in node-rank order. Empty if the scheduler does not name them.
  std::vector<std::string> hosts;
  // Names that the other hosts probably have, if the scheduler does not name them.
  std::vector<std::string> probable_hosts;
  // Whether this may be one of the Jobs of a JobSet, each of which counts its own pods from 0.
  bool may_be_in_job_set = false;
  // OK if the scheduler started one process on each node. Otherwise it says why `nodes` cannot be
  // used as the number of launchers, as when Slurm starts several tasks on each node.
  absl::Status nodes_error;
  // Something that the user should be told about how the job was started. Empty if there is
  // nothing.
  std::string warning;
};

// Returns nullopt when no scheduler started this process. `nodes` is the number of nodes that the
// user gave, or zero.
absl::StatusOr<std::optional<Allocation>> ReadAllocation(const NodeEnvironment& environment,
                                                         int nodes);

}  // namespace muster::discovery
