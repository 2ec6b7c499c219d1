// The hidden command `muster python-worker-store`, which is the store that torchrun's agents and
// workers use under `--rdzv-backend=muster`. It speaks only the TCPStore protocol, and only to the
// job's nodes. python/muster starts and owns the process, and nothing else may rely on it.
//
// It reads one line of JSON, with the `job`, the nodes' `hosts`, and the `users` whose nodes are on
// this host. It writes one line, with its `port` or an `error`, and then serves until its input
// ends or its parent dies.
#pragma once

namespace muster::launcher {

inline constexpr const char* kTorchrunWorkerStoreCommand = "python-worker-store";

// Runs the process, on its main thread, and returns its exit code.
int RunTorchrunWorkerStore();

}  // namespace muster::launcher
