// Turns the results of a job's hosts into the one result of the command.
//
// The functions are pure, so any thread may call them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "check/common/check.pb.h"
#include "launcher/agent/actions.h"
#include "ssh/job.h"

namespace muster::ssh {

// Returns how the job ended. Failures of single hosts that did not keep it from succeeding are
// added to `warnings`, unless they have been printed already.
launcher::Exit VerdictOfRun(const Job& job, const Outcome& outcome,
                            std::vector<std::string>& warnings);

// Returns the nodes' report, in which each host without a result is missing.
absl::StatusOr<check::Report> VerdictOfCheck(const Job& job, const Outcome& outcome);

}  // namespace muster::ssh
