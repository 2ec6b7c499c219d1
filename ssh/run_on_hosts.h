// The local side of --ssh: the event loop that opens the connections, carries out the Coordinator's
// actions, and prints what the hosts send.
//
// The command calls RunOnHosts() once, on its main thread, before any other thread starts.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "ssh/job.h"

namespace muster::ssh {

using Conclude = std::function<absl::Status(const Outcome&)>;

// Runs the job, and returns what `conclude` makes of it. That is called once every host has ended,
// before the console is waited for. It is not called if no connection could be tried.
absl::Status RunOnHosts(const Job& job, const Conclude& conclude);

}  // namespace muster::ssh
