// The command line and environment that each worker gets, which are torchrun's.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/options.h"

namespace muster::launcher {

// The words that come before the arguments, such as {PYTHON, "-u", "train.py"}. Fails if the script
// or the interpreter is missing.
absl::StatusOr<std::vector<std::string>> FindProgram(const Program& program);

std::vector<std::string> WorkerCommand(std::vector<std::string> start, const Program& program,
                                       int local_rank);

// Fills in $name and ${name} and turns $$ into $, as Python's Template does. Other names stay.
std::string Substitute(const std::string& text, const std::map<std::string, std::string>& values);

// The entry of CUDA_VISIBLE_DEVICES that --virtual-local-rank gives a worker.
absl::StatusOr<std::string> DeviceOf(int local_rank);

}  // namespace muster::launcher
