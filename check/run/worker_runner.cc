#include "check/run/worker_runner.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/file_io.h"
#include "base/log_queue.h"
#include "base/time.h"
#include "check/run/nccl_log_parser.h"
#include "check/run/worker_main.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

// After their own deadline, workers get this long to report what they were waiting for.
constexpr absl::Duration kTimeoutReportTime = absl::Seconds(2);
// After one worker fails, the others get this long to learn of it through the store.
constexpr absl::Duration kPeerFailureTime = absl::Seconds(4);
// Once all workers have concluded, they get this long to exit. Freeing a large communicator takes a
// few seconds.
constexpr absl::Duration kTeardownTime = absl::Seconds(10);
constexpr absl::Duration kExitTime = absl::Seconds(2);
constexpr int kProgressPollMilliseconds = 100;
// NCCL logs well under a megabyte for a rank.
constexpr size_t kLogBytesMax = size_t{64} << 20;

struct Worker {
  Child process;
  // Carries its progress. It is invalid once the worker has closed its end by exiting.
  Fd pipe;
  // A file in memory that holds its stdout, where NCCL logs.
  Fd log;
  uint32_t rank;
  std::string partial_line = {};
  WorkerProgress progress = {};

  bool failed() const { return progress.has_failure() || (!pipe.valid() && !progress.concluded()); }
};

absl::StatusOr<Worker> StartWorker(const WorkerSpec& spec) {
  MUSTER_ASSIGN_OR_RETURN(Pipe pipe, Pipe::Open());
  Fd log(memfd_create("nccl-log", MFD_CLOEXEC));
  if (!log.valid()) return Failure("cannot make a file for NCCL's log: " + ErrnoText(errno));
  EnvironmentChanges environment = NcclLogSettings();
  // NCCL_COMM_ID would give every communicator the same id, and NCCL_COMM_BLOCKING overrides the
  // check's own choice, so the user's values of both are ignored.
  environment.insert({{"NCCL_COMM_ID", std::nullopt}, {"NCCL_COMM_BLOCKING", "1"}});
  environment.insert(spec.environment.begin(), spec.environment.end());
  MUSTER_ASSIGN_OR_RETURN(
      Child process, Child::Start({{OwnExecutable(), kWorkerCommand, ToJson(spec.task)},
                                   environment,
                                   {{STDOUT_FILENO, log.get()}, {kProgressFd, pipe.write.get()}}}));
  return Worker{std::move(process), std::move(pipe.read), std::move(log), spec.task.rank()};
}

std::string ReadLog(const Worker& worker) {
  lseek(worker.log.get(), 0, SEEK_SET);
  return ReadAll(worker.log.get(), "NCCL's log", kLogBytesMax).value_or("");
}

// Passes on as much of NCCL's log as the user's own NCCL_DEBUG asks for.
void ShowLog(const std::string& log) {
  const std::optional<std::string> level = Env("NCCL_DEBUG");
  if (!level) return;
  const bool all =
      absl::EqualsIgnoreCase(*level, "INFO") || absl::EqualsIgnoreCase(*level, "TRACE");
  for (const absl::string_view line : absl::StrSplit(log, '\n', absl::SkipEmpty())) {
    if (all || !absl::StrContains(line, kNcclInfoMark)) WriteToLog(absl::StrCat(line, "\n"));
  }
}

// Waits briefly for output from any worker, and keeps each worker's latest complete message.
void ReadProgress(std::vector<Worker>& workers) {
  std::vector<pollfd> fds;
  fds.reserve(workers.size());
  for (const Worker& worker : workers) fds.push_back({worker.pipe.get(), POLLIN, 0});
  poll(fds.data(), fds.size(), kProgressPollMilliseconds);
  for (size_t i = 0; i < workers.size(); ++i) {
    if (fds[i].revents == 0) continue;
    Worker& worker = workers[i];
    std::array<char, 8192> buffer{};
    const ssize_t got = read(worker.pipe.get(), buffer.data(), buffer.size());
    if (got == 0) worker.pipe.Close();
    if (got > 0) worker.partial_line.append(buffer.data(), static_cast<size_t>(got));
    for (size_t end = 0; (end = worker.partial_line.find('\n')) != std::string::npos;) {
      if (WorkerProgress progress; FromJson(worker.partial_line.substr(0, end), progress)) {
        worker.progress = std::move(progress);
      }
      worker.partial_line.erase(0, end + 1);
    }
  }
}

// Returns the worker's last reported progress. If the worker crashed or hung, that is added as its
// failure, or as trouble with its teardown. `cut_short` means that it was not given its full time,
// because another worker had failed.
WorkerProgress FinalProgress(Worker& worker, const std::string& log, bool cut_short,
                             absl::Duration timeout) {
  WorkerProgress progress = worker.progress;
  progress.set_rank(worker.rank);
  progress.set_pid(static_cast<uint32_t>(worker.process.pid()));
  const std::optional<int> exit =
      worker.pipe.valid() ? std::nullopt : worker.process.Wait(Now() + kExitTime);
  if (progress.concluded()) {
    if (!progress.has_failure() && exit != 0 && progress.teardown_trouble().empty()) {
      progress.set_teardown_trouble(exit ? "the worker " + DescribeExit(*exit)
                                         : "it hung, so the worker was killed");
    }
    return progress;
  }
  if (progress.current_phase().empty()) progress.set_current_phase("start-up");
  absl::Status failure;
  if (exit) {
    failure = Failure("the worker " + DescribeExit(*exit))
                  .Hint(
                      "look at its output above, and at `dmesg` on that host; NCCL_DEBUG=INFO "
                      "shows more");
  } else if (cut_short) {
    failure = Error(absl::StatusCode::kAborted, "the worker was stopped after another had failed");
  } else {
    failure =
        Failure(absl::StrCat("the worker hung, and was killed after ", DescribeDuration(timeout)))
            .Hint("look at `nvidia-smi` and `dmesg` on that host");
  }
  const std::string warning = LastNcclWarning(log);
  *progress.mutable_failure() =
      ToProblem(Error(failure).Note(warning.empty() ? "" : "NCCL's last warning: " + warning));
  return progress;
}

}  // namespace

absl::StatusOr<NodeResult> RunWorkers(const std::vector<WorkerSpec>& specs, absl::Duration timeout,
                                      const std::function<absl::Status()>& check_cancelled) {
  // Only the ranks of a collective need each other.
  const bool is_collective = specs.at(0).task.kind() == WorkerTask::COLLECTIVES;
  std::vector<Worker> workers;
  for (const WorkerSpec& spec : specs) {
    MUSTER_ASSIGN_OR_RETURN(Worker worker, StartWorker(spec));
    workers.push_back(std::move(worker));
  }
  const auto any = [&workers](auto condition) {
    return std::any_of(workers.begin(), workers.end(), condition);
  };
  const absl::Time full_time = Now() + timeout + kTimeoutReportTime;
  absl::Time deadline = full_time;
  while (Now() < deadline && any([](const Worker& worker) { return worker.pipe.valid(); })) {
    ReadProgress(workers);
    if (check_cancelled) MUSTER_RETURN_IF_ERROR(check_cancelled());
    const bool still_testing = any(
        [](const Worker& worker) { return worker.pipe.valid() && !worker.progress.concluded(); });
    if (is_collective && any([](const Worker& worker) { return worker.failed(); })) {
      deadline = std::min(deadline, Now() + (still_testing ? kPeerFailureTime : kExitTime));
    } else if (!still_testing) {
      deadline = std::min(deadline, Now() + kTeardownTime);
    }
  }
  // The workers are all killed before any is waited for, so that the waits for those that are stuck
  // in a driver overlap.
  for (const Worker& worker : workers) {
    if (worker.pipe.valid()) worker.process.Signal(SIGKILL);
  }
  NodeResult result;
  for (Worker& worker : workers) {
    const std::string log = ReadLog(worker);
    ShowLog(log);
    ReadNcclLog(log, *result.mutable_transport());
    *result.add_workers() = FinalProgress(worker, log, deadline < full_time, timeout);
  }
  return result;
}

}  // namespace muster::check
