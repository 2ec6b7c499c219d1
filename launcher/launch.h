// The entry point of `muster run`. It checks the options, sets up what lasts for the whole run, and
// runs an Agent until the job succeeds or fails for good.
//
// The command calls Launch() once, on its main thread. Launch() owns everything that it starts.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "discovery/rendezvous_config.h"
#include "discovery/store_locator.h"
#include "launcher/agent/actions.h"
#include "launcher/process/run_options.h"
#include "launcher/runtime/node_checker.h"

namespace muster::launcher {

// A check that runs before the first attempt. If it fails, this node stays out of the job.
// Otherwise it returns the command that checks this node by itself.
using Preflight =
    std::function<absl::StatusOr<CheckCommand>(discovery::StoreLocator&, const Deadline&)>;

// Runs this node's part of the job, and returns OK if the job succeeded. Call it before any other
// thread starts, since it blocks signals and threads inherit that. `preflight` may be empty.
// `on_exit` is called as soon as the result is known, unless an error kept this node from joining.
absl::Status Launch(Options options, const discovery::RendezvousConfig& config,
                    const Preflight& preflight, const std::function<void(const Exit&)>& on_exit);

}  // namespace muster::launcher
