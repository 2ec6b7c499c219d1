// Builds each worker's command line as torchrun does, and chooses its GPU for --virtual-local-rank.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/process/run_options.h"

namespace muster::launcher {

// Returns the interpreter that runs the workers.
absl::StatusOr<std::string> FindPython();

// Returns the words that come before the script's arguments, such as {PYTHON, "-u", "train.py"}.
// Fails if the script or the interpreter is missing.
absl::StatusOr<std::vector<std::string>> FindProgram(const Program& program);

// Returns one worker's command line: `start` from FindProgram(), the local rank flag if there is
// one, and the script's arguments with ${local_rank} filled in.
std::vector<std::string> WorkerCommand(std::vector<std::string> start, const Program& program,
                                       int local_rank);

// Fills in $name and ${name} and turns $$ into $, as Python's string.Template does. A name that is
// not in `values` is left as it is.
std::string Substitute(const std::string& text, const std::map<std::string, std::string>& values);

// Returns the entry of CUDA_VISIBLE_DEVICES that --virtual-local-rank gives a worker, or the local
// rank itself if that variable is unset. Fails if it has too few entries.
absl::StatusOr<std::string> DeviceOf(int local_rank);

}  // namespace muster::launcher
