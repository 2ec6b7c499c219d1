// `muster run`: joins a job as one node, and runs its workers through as many attempts as it takes.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "discovery/rendezvous_config.h"
#include "discovery/store_locator.h"
#include "launcher/options.h"

namespace muster::launcher {

// Runs once before the first attempt, and may keep this node out of the job by failing.
using Preflight = std::function<absl::Status(discovery::StoreLocator&, const Deadline&)>;

// Call before any thread is started. `preflight` may be empty.
absl::Status Launch(Options options, const discovery::RendezvousConfig& config,
                    const Preflight& preflight);

}  // namespace muster::launcher
