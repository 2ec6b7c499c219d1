// One attempt on one node: set it up with the other launchers, start the workers, see them to their
// end, and agree with the others on how the attempt ended.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "discovery/store_locator.h"
#include "launcher/options.h"
#include "launcher/signals.h"
#include "launcher/worker_logs.h"
#include "muster/client.h"

namespace muster::launcher {

// What a launcher's attempts share.
struct Station {
  const Options& options;
  discovery::StoreLocator& locator;
  Signals& signals;
  WorkerLogs& logs;
  // FindProgram()'s result.
  std::vector<std::string> program;
  // It has joined. An attempt may replace it.
  std::shared_ptr<Client> client = nullptr;
};

struct AttemptResult {
  Ending ending;
  // Whether to join again.
  bool go_on = false;
  // This node's own reason for the ending, if it failed before workers started.
  absl::Status fault = {};
};

AttemptResult RunAttempt(Station& station, const JoinOptions& join);

}  // namespace muster::launcher
