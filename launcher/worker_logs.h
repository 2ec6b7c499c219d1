// Where workers' output and error files go, in torchrun's layout:
//   FOLDER/ID_RANDOM/attempt_N/LOCAL_RANK/{stdout.log,stderr.log,error.json}
// Only the user can enter ID_RANDOM.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "launcher/options.h"
#include "launcher/output_pump.h"

namespace muster::launcher {

// The streams of one attempt's workers.
struct Wiring {
  struct Worker {
    Fd out;
    Fd err;
    // Which of the routes carries its stderr.
    size_t stderr_route = 0;
    // Empty if there are no files.
    std::string error_file;
  };
  std::vector<Worker> workers;
  std::vector<Route> routes;
};

class WorkerLogs {
 public:
  explicit WorkerLogs(const Options& options) : options_(options) {}
  // Removes a temporary folder in which nothing was written.
  ~WorkerLogs();

  // Makes the folder, so that a bad one is found before any node waits for this one.
  absl::Status Prepare(const std::string& id);
  // Each call is a new attempt, with a folder of its own.
  absl::StatusOr<Wiring> Wire(int first_rank);

 private:
  absl::StatusOr<Fd> WireStream(int local_rank, int rank, int stream,
                                const std::filesystem::path& attempt, Wiring& wiring) const;

  const Options& options_;
  std::filesystem::path temporary_;
  // Empty if there are no files.
  std::filesystem::path folder_;
  int attempts_ = 0;
};

}  // namespace muster::launcher
