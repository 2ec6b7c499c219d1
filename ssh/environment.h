// Carries the working folder, the environment variables and the choice of Python from the local
// machine to a host. docs/ssh.md lists the variables that stay behind.
//
// These functions read or change the process's environment, so only its main thread may call them.
#pragma once

#include "absl/status/statusor.h"
#include "launcher/process/run_options.h"
#include "ssh/ssh.pb.h"

namespace muster::ssh {

// Returns a Prepare with this process's folder, variables and Python. `program` is null for a
// check.
absl::StatusOr<Prepare> DescribeEnvironment(const launcher::Program* program);

// Takes on the folder and the variables. Fails if the folder, the program or Python is missing.
absl::Status AdoptEnvironment(const Prepare& prepare);

}  // namespace muster::ssh
