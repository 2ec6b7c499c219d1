// The local side of --ssh: the event loop that opens the connections, carries out the Coordinator's
// actions, and prints what the hosts send.
//
// The command calls RunOnHosts() once, on its main thread, before any other thread starts.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "ssh/job.h"

namespace muster::ssh {

// Runs the job, and calls `on_end` once every host has ended, before the console is waited for. It
// fails, without calling that, only if no connection could be tried.
absl::Status RunOnHosts(const Job& job, const std::function<void(const Outcome&)>& on_end);

}  // namespace muster::ssh
