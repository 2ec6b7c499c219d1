// Creates the files and pipes for the workers' output and error files, in torchrun's layout:
//
//   FOLDER/ID_RANDOM/attempt_N/LOCAL_RANK/{stdout.log,stderr.log,error.json}
//
// Only the user can enter ID_RANDOM. Launch() owns the WorkerLogs. It is not thread-safe.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "launcher/process/output_forwarder.h"
#include "launcher/process/run_options.h"

namespace muster::launcher {

// The stdout and stderr of one attempt's workers, and the routes by which the launcher forwards
// them.
struct WorkerStdio {
  struct Worker {
    Fd out;
    Fd err;
    // The indices in `routes` of the routes that carry the two. They are the same if the two share
    // a pipe.
    size_t stdout_route = 0;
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

  // Creates the log folder. Call it before joining, so that a bad path or a full disk is found
  // before any other node is disturbed.
  absl::Status Prepare(const std::string& id);
  // Opens the streams for a new attempt, which gets a folder of its own. `first_rank` is the rank
  // of this node's first worker.
  absl::StatusOr<WorkerStdio> OpenStdio(int first_rank);

 private:
  // Makes, and removes, as many folders and files as one attempt needs.
  absl::Status CheckRoom() const;
  // Returns whether both streams of a worker go, as they are, to one file, pipe or terminal.
  bool HasOneDestination(int local_rank) const;
  // Returns the descriptor to which one worker writes one stream, and adds its route to `stdio`.
  absl::StatusOr<Fd> OpenStream(int local_rank, int rank, int stream,
                                const std::filesystem::path& attempt, WorkerStdio& stdio) const;

  const Options& options_;
  std::filesystem::path temporary_;
  // The ID_RANDOM folder. Empty if no files are written.
  std::filesystem::path folder_;
  int attempts_ = 0;
};

}  // namespace muster::launcher
