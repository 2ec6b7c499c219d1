// Warns when a job will not have the nodes that the user probably meant it to have, as when a batch
// script for several nodes starts muster without srun. Each such launch may also be meant as it is,
// so none is refused, and `--nnodes 1` says that it is.
//
// The function is pure, so any thread may call it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "discovery/node_environment.h"
#include "discovery/rendezvous_config.h"
#include "discovery/scheduler_allocation.h"

namespace muster::discovery {

inline constexpr const char* kSrunHint =
    "to use all the nodes, start muster with one `srun --ntasks-per-node 1`";

// Adds at most one warning. `config` must have its final size.
void WarnOfUnusedNodes(const RendezvousFlags& flags, const NodeEnvironment& environment,
                       const std::optional<Allocation>& allocation, const RendezvousConfig& config,
                       std::vector<std::string>& warnings);

}  // namespace muster::discovery
