// Runs an Agent on one event loop. It turns what happens to sockets, processes and signals into the
// agent's events, and carries out its actions. Whatever could block is handed to another thread.
//
// Launch() calls RunAgent() on the main thread, which becomes the loop's.
#pragma once

#include <string>
#include <vector>

#include "discovery/store_locator.h"
#include "launcher/agent/actions.h"
#include "launcher/agent/agent_config.h"
#include "launcher/process/signals.h"
#include "launcher/process/worker_logs.h"
#include "launcher/runtime/console_queue.h"
#include "launcher/runtime/node_checker.h"

namespace muster::launcher {

// What a launcher has set up before it joins. All of it must outlive the console's tasks.
struct LauncherParts {
  const Options& options;
  // The start of each worker's command line, from FindProgram().
  std::vector<std::string> program;
  discovery::StoreLocator& locator;
  Signals& signals;
  WorkerLogs& logs;
  ConsoleQueue& console;
  // The socket on which other launchers call this one, or -1.
  int peer_listener;
  // Set under --check.
  CheckCommand check = {};
};

// Returns the agent's last action, once this node has left the store and the other launchers.
Exit RunAgent(const LauncherParts& parts, AgentConfig config);

}  // namespace muster::launcher
