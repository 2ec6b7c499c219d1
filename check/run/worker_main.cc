#include "check/run/worker_main.h"

#include <fcntl.h>
#include <unistd.h>

#include <numeric>

#include "base/console.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/time.h"
#include "check/common/check.pb.h"
#include "check/deep/compute_load.h"
#include "check/deep/error_counters.h"
#include "check/deep/gpu_copies.h"
#include "check/probes/gpu_inventory.h"
#include "check/run/tcp_ring_backend.h"
#include "gpu/collective_self_test.h"
#include "gpu/nccl_backend.h"
#include "gpu/software_fault.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

void SendProgress(const WorkerProgress& progress) {
  WriteAll(kProgressFd, ToJson(progress) + "\n");
}

gpu::SelfTestObserver MakeObserver(WorkerProgress& progress) {
  return {[&progress](const std::string& name) {
            progress.set_current_phase(name);
            SendProgress(progress);
          },
          [&progress](const gpu::Measurement& measurement) {
            Phase& phase = *progress.add_phases();
            phase.set_name(measurement.phase);
            phase.set_seconds(measurement.seconds);
            phase.set_bytes(static_cast<double>(measurement.bytes));
            phase.set_runs(static_cast<uint32_t>(measurement.runs));
            phase.set_algbw(phase.bytes() / measurement.seconds / 1e9);
            phase.set_busbw(phase.algbw() * measurement.bus_factor);
          }};
}

void Finish(const absl::Status& status, WorkerProgress& progress) {
  if (!status.ok()) *progress.mutable_failure() = ToProblem(status);
  progress.set_software_fault(gpu::IsSoftwareFault(status));
  progress.set_wrong_data(gpu::IsWrongData(status));
  progress.set_concluded(true);
  SendProgress(progress);
}

// Exits without running destructors, because NCCL's threads, or ours inside NCCL, may still be
// running.
[[noreturn]] void Exit(const WorkerProgress& progress) {
  std::fflush(nullptr);
  std::_Exit(progress.has_failure() ? 1 : 0);
}

// Joins the test's job, and runs the self-test's collectives with the other workers.
void RunCollectives(const WorkerTask& task, WorkerProgress& progress) {
  const gpu::SelfTestObserver observer = MakeObserver(progress);
  const absl::Duration timeout = absl::Seconds(task.timeout_seconds());
  const absl::Time start = Now();
  observer.began("meet");
  // The worker prints nothing while it waits. The parent reports for the whole node, and a line
  // from each worker would only repeat that.
  absl::StatusOr<Client> client =
      Client::Create({task.store(), task.job(), timeout, [](const std::string&) {}});
  if (!client.ok()) return Finish(client.status(), progress);
  gpu::Watchdog watchdog(*client, timeout);
  const absl::StatusOr<Membership> me = client->Join(
      {.world_size = static_cast<int>(task.world_size()), .rank = static_cast<int>(task.rank())});
  if (!me.ok()) return Finish(me.status(), progress);
  observer.measured({"meet", absl::ToDoubleSeconds(Now() - start)});

  const std::unique_ptr<gpu::Backend> backend =
      task.has_device()
          ? gpu::MakeNcclBackend(watchdog, static_cast<int>(task.device()), task.nccl_path())
          : MakeTcpRing(watchdog, task.address());
  const uint32_t seed = std::accumulate(
      me->run_id.begin(), me->run_id.end(), 0U,
      [](uint32_t sum, char c) { return sum * 31 + static_cast<unsigned char>(c); });
  const gpu::SelfTestOptions options = {
      .timing = {task.bytes(), static_cast<int>(task.iterations()), task.bytes_chosen(),
                 task.iterations_chosen(), timeout},
      .seed = seed,
      .all_reduce_only = task.all_reduce_only(),
      .thorough = task.thorough(),
      .sweep = {task.sweep().begin(), task.sweep().end()}};
  const absl::Status status = gpu::RunSelfTest(watchdog, *backend, options, observer);
  Finish(status, progress);
  if (!status.ok()) {
    gpu::EndAttemptIfOwnFailure(*client, status);
    client->Close();
    backend->Abort();
    Exit(progress);
  }
  if (const absl::Status closed = backend->Close(); !closed.ok()) {
    progress.set_teardown_trouble(Error(closed).headline());
    SendProgress(progress);
  }
}

// Runs any task that needs no other worker.
absl::Status RunIndependentTask(const WorkerTask& task, WorkerProgress& progress) {
  const auto add_result = [&progress](DeepResult result) {
    *progress.add_deep_results() = std::move(result);
    SendProgress(progress);
  };
  progress.set_current_phase("looking at the GPUs");
  SendProgress(progress);
  switch (task.kind()) {
    case WorkerTask::LOAD:
      return RunLoadTests(task.device(), add_result);
    case WorkerTask::COPIES:
      return TestCopies(add_result);
    case WorkerTask::COUNTERS:
      return ReadGpuCounters(*progress.mutable_counters());
    default:
      return TakeGpuInventory(task, *progress.mutable_inventory());
  }
}

}  // namespace

int RunWorker(const std::string& task_json) {
  WorkerTask task;
  if (!FromJson(task_json, task) || fcntl(kProgressFd, F_SETFD, FD_CLOEXEC) != 0) {
    const absl::Status error = UsageError("only `muster check` can start its workers");
    PrintError(error);
    return ExitCode(error);
  }
  // NCCL logs to stdout, and its last lines matter most when this process is killed.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  WorkerProgress progress;
  if (task.kind() == WorkerTask::COLLECTIVES) {
    RunCollectives(task, progress);
  } else {
    Finish(RunIndependentTask(task, progress), progress);
  }
  Exit(progress);
}

}  // namespace muster::check
