// Creates the files and pipes for the workers' output and error files, in torchrun's layout:
//
//   FOLDER/ID_RANDOM/attempt_N/LOCAL_RANK/{stdout.log,stderr.log,error.json}
//
// Only the user can enter ID_RANDOM. The main loop owns the WorkerLogs, and only the main thread
// calls it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "launcher/output_forwarder.h"
#include "launcher/run_options.h"

namespace muster::launcher {

// The stdout and stderr of one attempt's workers, and the routes by which the launcher forwards
// them.
struct WorkerStdio {
  struct Worker {
    Fd out;
    Fd err;
    // The index in `routes` of the route that carries this worker's stderr.
    size_t stderr_route = 0;
    // The worker's TORCHELASTIC_ERROR_FILE. Empty if no files are written.
    std::string error_file;
  };
  std::vector<Worker> workers;
  std::vector<OutputRoute> routes;
};

class WorkerLogs {
 public:
  explicit WorkerLogs(const Options& options) : options_(options) {}
  // Removes a temporary folder in which nothing was written.
  ~WorkerLogs();

  // Creates the log folder. Call it before joining, so that a bad path is found before any node
  // waits for this one.
  absl::Status Prepare(const std::string& id);
  // Opens the streams for a new attempt, which gets a folder of its own. `first_rank` is the rank
  // of this node's first worker.
  absl::StatusOr<WorkerStdio> OpenStdio(int first_rank);

 private:
  // Returns the descriptor to which one worker writes one stream. If that stream passes through the
  // launcher, this also adds its route to `stdio`.
  absl::StatusOr<Fd> OpenStream(int local_rank, int rank, int stream,
                                const std::filesystem::path& attempt, WorkerStdio& stdio) const;

  const Options& options_;
  std::filesystem::path temporary_;
  // The ID_RANDOM folder. Empty if no files are written.
  std::filesystem::path folder_;
  int attempts_ = 0;
};

}  // namespace muster::launcher
