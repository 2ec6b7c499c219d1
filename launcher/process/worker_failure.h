// Describes a worker's failure, both as the attempt's ending and in torchrun's error file.
//
// WorkerFailure is a plain value and the functions keep no state, so any thread may call them.
#pragma once

#include <string>
#include <vector>

#include "watch/report.pb.h"

namespace muster::launcher {

struct WorkerFailure {
  int rank = 0;
  int pid = 0;
  // The status from waitpid().
  int status = 0;
  // The last lines of the worker's stderr.
  std::vector<std::string> last_lines;
  std::string error_file;
  // The line that names its last Python exception, on stderr or else on stdout. It may be empty.
  std::string exception = {};
  // Whether `last_lines` are from stdout and stderr together.
  bool has_one_stream = false;
  // The interpreter that ran the worker, or empty under --no-python.
  std::string python = {};

  // These three are as in watch::Exit.
  watch::Exit::Symptom FindSymptom() const;
  bool DiedOfOwnSignal() const;
  int code() const;
  // Is as in v1::FailedWorker. A worker that `had_hook` was in a process group, and so may have
  // failed because another did, unless its exception says otherwise.
  uint32_t Digest(bool had_hook) const;
  // Returns an ending that names the worker, says how it exited and quotes its last lines. It is
  // the run's `last` if the script has refused its command line over the local rank.
  v1::Ending Describe() const;
};

// Writes the launcher's own TORCHELASTIC_ERROR_FILE, if it has one. `local` is the failure behind
// `cause` if that happened on this node, and otherwise null.
void WriteErrorFile(const std::string& cause, const WorkerFailure* local);

}  // namespace muster::launcher
