// Works out the command line, the environment and the output of each of this node's workers. It
// opens files and may ask a name server, so it must not run on the event loop.
#pragma once

#include <string>
#include <vector>

#include "base/credentials.h"
#include "launcher/agent/actions.h"
#include "launcher/process/worker_processes.h"

namespace muster::launcher {

// How workers reach the job's store.
struct StoreAccess {
  std::string address;
  std::string job;
  // Its token opens only this job, since workers' environments end up in experiment trackers and
  // crash reports.
  Credentials credentials;
};

// `program` is from FindProgram().
absl::StatusOr<WorkersToStart> PrepareWorkers(const Options& options,
                                              const std::vector<std::string>& program,
                                              const StartWorkers& start, const StoreAccess& store,
                                              WorkerLogs& logs);

// Returns a value for each variable that all workers of all attempts are given, and none for each
// that differs between them.
EnvironmentChanges VariablesOfForkServer(const Options& options);

}  // namespace muster::launcher
