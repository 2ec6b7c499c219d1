// The store that the torchrun backend gives its agents and workers: `muster python-worker-store`.
// It speaks only PyTorch's protocol, and only to the job's nodes. Only python/muster may rely on
// this.
//
// It reads one line of JSON, with the `job`, the nodes' `hosts`, and the `users` whose nodes are on
// this host. It writes one, with its `port` or an `error`, and serves until its input ends or its
// parent dies.
#pragma once

namespace muster::launcher {

inline constexpr const char* kTorchrunWorkerStoreCommand = "python-worker-store";

// Runs the process, on its main thread, and returns its exit code.
int RunTorchrunWorkerStore();

}  // namespace muster::launcher
