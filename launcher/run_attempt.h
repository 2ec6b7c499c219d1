// Runs one attempt on this node: bootstraps it with the other launchers, starts the workers,
// supervises them until they exit, and agrees with the other launchers on how the attempt ended.
//
// The main loop owns the LauncherContext, and calls RunAttempt() on the main thread.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "discovery/store_locator.h"
#include "launcher/run_options.h"
#include "launcher/signals.h"
#include "launcher/worker_logs.h"
#include "muster/client.h"

namespace muster::launcher {

// The state that a launcher keeps from one attempt to the next.
struct LauncherContext {
  const Options& options;
  discovery::StoreLocator& locator;
  Signals& signals;
  WorkerLogs& logs;
  // The start of each worker's command line, from FindProgram().
  std::vector<std::string> program;
  // The client that has joined the job. An attempt replaces it if the store loses track of this
  // node.
  std::shared_ptr<Client> client = nullptr;
};

struct AttemptResult {
  Ending ending;
  // Whether this node should join the job again, for another attempt.
  bool rejoin = false;
  // The error that kept this node from starting its workers, if any.
  absl::Status start_error = {};
};

// Returns once the attempt has ended and its workers have stopped. `context.client` must have
// joined with `join`.
AttemptResult RunAttempt(LauncherContext& context, const JoinOptions& join);

}  // namespace muster::launcher
