// Lets muster be stopped when it is the first process of a container.
//
// Linux drops a signal to PID 1 unless the process handles it, so `docker stop` and the deletion of
// a pod would wait for their SIGKILL. Call this first in main(), before any thread starts.
#pragma once

namespace muster::cli {

// If this process is PID 1, makes SIGTERM, SIGINT, SIGHUP and SIGQUIT end it with 128 plus the
// signal's number, which is what a shell reports for any other process. A command that handles
// those signals itself, as `serve` and `run` do, still can.
void ExitOnSignalsIfInit();

}  // namespace muster::cli
