// The environment variables that send an unchanged PyTorch script, or torchrun, to a store. `muster
// env` prints them.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/credentials.h"
#include "muster/types.h"

namespace muster::discovery {

// The variables that hold a job's port. Without them a script cannot reach that job.
inline constexpr std::array<const char*, 3> kTorchPortVariables = {"MASTER_ADDR", "MASTER_PORT",
                                                                   "PET_RDZV_ENDPOINT"};

// Returns the scheduler's name for the job, for a user who has named none. Returns nullopt if no
// scheduler started this process, or if a client finds the name by itself, as it does under Slurm
// and Kubernetes.
absl::StatusOr<std::optional<std::string>> JobOfScheduler(const Credentials& credentials);

// Asks the store for the job's port, which also admits this host to it, checks that the port can be
// reached, and returns the variables. The calling process's parent is taken for the user's shell.
absl::StatusOr<std::map<std::string, std::string>> RequestTorchVariables(
    const ClientOptions& options);

// Returns whether this process's environment has variables from an earlier `muster env`.
bool HasEarlierTorchVariables();

}  // namespace muster::discovery
