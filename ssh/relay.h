// The process that --ssh starts on each host. It talks to the local machine on stdin and stdout,
// starts the host's `muster run` or `muster check` as its task, and passes on signals and output.
// If the connection ends or goes silent, it stops the task.
//
// main() calls RunRelay() on the main thread, before any other thread starts.
#pragma once

namespace muster::ssh {

// Each end of a connection sends this many heartbeats in the time after which the other gives up.
inline constexpr int kHeartbeatsPerSilenceLimit = 10;

// Returns the process's exit code.
int RunRelay();

}  // namespace muster::ssh
