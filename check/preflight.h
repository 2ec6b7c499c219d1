// The pre-flight of `muster run --check`: checks the job's nodes before its first attempt, and
// decides whether this node takes part. The launcher calls it once, on its main thread. Later
// checks of this node alone are processes of their own.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/socket.h"
#include "check/common/options.h"
#include "discovery/store_locator.h"

namespace muster::check {

// Runs the check and prints its report. Fails if this node should stay out of the job, or if too
// few nodes are fit for it. `last_call` and `join_timeout` are the launcher's. A node that fails
// but hosts the store returns only once the other nodes are done with that store. The result is
// the command that checks this node again.
absl::StatusOr<std::vector<std::string>> CheckBeforeRun(const Options& options,
                                                        absl::Duration last_call,
                                                        absl::Duration join_timeout,
                                                        discovery::StoreLocator& locator,
                                                        const Deadline& deadline);

// The hidden subcommand in that command. It prints the node's fault as one line, or nothing if it
// has none. It fails only if the check could not be run.
inline constexpr const char* kRecheckCommand = "check-again";
absl::Status CheckAgain(const std::vector<std::string>& arguments);

}  // namespace muster::check
