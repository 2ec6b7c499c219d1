// The entry point of a worker process. Workers make all of the check's calls to CUDA and NCCL,
// which can hang or crash, so that the parent can kill them and carry on. main() calls RunWorker()
// on the main thread, and it then owns the process.
#pragma once

#include <string>

namespace muster::check {

// The hidden subcommand that runs a worker. Its one argument is a WorkerTask as JSON.
inline constexpr const char* kWorkerCommand = "check-worker";
// The worker reports on this file descriptor, with one WorkerProgress as JSON on each line. It
// cannot use stdout, because NCCL logs there.
inline constexpr int kProgressFd = 3;

// Runs the task, and then exits the process. It returns, with an exit code, only if the process was
// not started by a check.
int RunWorker(const std::string& task_json);

}  // namespace muster::check
