// What `muster run` and `muster check` share for --ssh: the job that their flags describe, and
// their entry points on a host.
//
// main() and the commands call these on the main thread.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags/parser.h"
#include "discovery/rendezvous_config.h"
#include "launcher/process/run_options.h"
#include "ssh/job.h"
#include "ssh/task.h"

namespace muster::cli {

// Returns the job that runs `muster WORDS` on each of `logins`. `program` is null for a check. The
// job's limits are the defaults, apart from those in `flags`.
absl::StatusOr<ssh::Job> MakeSshJob(std::vector<std::string> logins,
                                    const std::vector<std::string>& words,
                                    const discovery::RendezvousFlags& flags,
                                    const launcher::Program* program);

// The hidden command ssh::kTaskCommand. `words` are those given to MakeSshJob().
absl::StatusOr<int> RunSshTask(const std::vector<std::string>& words);

// These do the host's part of each command, and give `task` the result unless they fail.
absl::Status RunAsTask(Invocation& invocation, ssh::Task& task);
absl::Status CheckAsTask(Invocation& invocation, ssh::Task& task);

}  // namespace muster::cli
