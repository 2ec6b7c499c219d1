// The process that touches CUDA and NCCL on behalf of `muster check`, and can be thrown away.
#pragma once

#include <string>

namespace muster::check {

// The hidden subcommand that runs a worker. Its one argument is a Task as JSON.
inline constexpr const char* kWorkerCommand = "check-worker";
// Each line written here is a Progress as JSON. Stdout will not do, because NCCL logs there.
inline constexpr int kProgressFd = 3;

// Ends the process, unless it was started wrongly: then it returns the exit code.
int RunWorker(const std::string& task_json);

}  // namespace muster::check
