// Reads what Slurm says of this process's job: its nodes, their addresses, and whether srun started
// this process. A step's variables alone do not show that, since a shell under `srun --pty` passes
// them on to its commands, and to any batch job that it submits.
//
// The functions depend only on their arguments, so any thread may call them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "discovery/node_environment.h"
#include "discovery/rendezvous_config.h"

namespace muster::discovery {

// Returns whether this process is a task of the step that its variables describe, or runs as part
// of such a task, so that the step's other tasks run the same command.
bool IsSlurmTask(const NodeEnvironment& environment);

// Returns the nodes of the step, in the order of their SLURM_NODEID.
absl::StatusOr<std::vector<std::string>> SlurmStepHosts(const Variables& variables);

// Returns the nodes of the job, with all its components if it is heterogeneous. It is empty outside
// Slurm.
std::vector<std::string> SlurmJobHosts(const Variables& variables);

// Slurm's name for a node need not be a host name. If such names do not resolve, this puts the
// addresses that Slurm has for them into the config's `endpoint` and `scheduled_hosts`.
void UseSlurmAddresses(const NodeEnvironment& environment, RendezvousConfig& config,
                       std::vector<std::string>& warnings);

}  // namespace muster::discovery
