#include "check/worker.h"

#include <fcntl.h>
#include <unistd.h>

#include <numeric>

#include "base/console.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/time.h"
#include "check/check.pb.h"
#include "check/probes.h"
#include "check/tcp_ring.h"
#include "gpu/cuda_driver.h"
#include "gpu/nccl_backend.h"
#include "gpu/nccl_library.h"
#include "gpu/self_test.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

void Send(const Progress& progress) { WriteAll(kProgressFd, ToJson(progress) + "\n"); }

absl::Status ListGpusAndNccl(const Task& task, Node& node) {
  MUSTER_ASSIGN_OR_RETURN(const auto cuda, gpu::CudaDriver::Load());
  MUSTER_ASSIGN_OR_RETURN(const std::vector<gpu::Gpu> gpus, cuda.ListGpus());
  for (const gpu::Gpu& found : gpus) {
    Gpu& entry = *node.add_gpus();
    entry.set_name(found.name);
    entry.set_uuid(found.uuid);
  }
  if (gpus.empty()) return absl::NotFoundError("the driver sees no GPU");
  if (task.bytes_needed() > 0) ProbeGpus(task.bytes_needed(), node);
  MUSTER_ASSIGN_OR_RETURN(const auto nccl, gpu::NcclLibrary::Load(task.nccl_path()));
  node.set_nccl_path(Printable(nccl.path()));
  node.set_nccl_version(nccl.version());
  return absl::OkStatus();
}

void LookForGpus(const Task& task, Progress& progress) {
  progress.set_current_phase("looking for GPUs");
  Send(progress);
  Inventory& inventory = *progress.mutable_inventory();
  const absl::Status status = ListGpusAndNccl(task, *inventory.mutable_node());
  // Whether a host without usable GPUs is at fault depends on what is installed in it.
  if (absl::IsNotFound(status)) {
    *inventory.mutable_fault() = ToProblem(status);
  } else if (!status.ok()) {
    *progress.mutable_failure() = ToProblem(status);
  }
  progress.set_concluded(true);
  Send(progress);
}

gpu::SelfTestObserver Observe(Progress& progress) {
  return {[&progress](const std::string& name) {
            progress.set_current_phase(name);
            Send(progress);
          },
          [&progress](const gpu::Measurement& measurement) {
            Phase& phase = *progress.add_phases();
            phase.set_name(measurement.phase);
            phase.set_seconds(measurement.seconds);
            phase.set_bytes(static_cast<double>(measurement.bytes));
            phase.set_algbw(phase.bytes() / measurement.seconds / 1e9);
            phase.set_busbw(phase.algbw() * measurement.bus_factor);
          }};
}

void Finish(const absl::Status& status, Progress& progress) {
  if (!status.ok()) *progress.mutable_failure() = ToProblem(status);
  progress.set_concluded(true);
  Send(progress);
}

void Test(const Task& task, Progress& progress) {
  const gpu::SelfTestObserver observer = Observe(progress);
  const absl::Duration timeout = absl::Seconds(task.timeout_seconds());
  const absl::Time start = Now();
  observer.began("meet");
  // The parent speaks for the node; a line from each worker would say the same many times.
  absl::StatusOr<Client> client =
      Client::Create({task.store(), task.job(), timeout, [](const std::string&) {}});
  if (!client.ok()) return Finish(client.status(), progress);
  gpu::Vigil vigil(*client, timeout);
  const absl::StatusOr<Membership> me = client->Join(
      {.world_size = static_cast<int>(task.world_size()), .rank = static_cast<int>(task.rank())});
  if (!me.ok()) return Finish(me.status(), progress);
  observer.measured({"meet", absl::ToDoubleSeconds(Now() - start)});

  const std::unique_ptr<gpu::Backend> backend =
      task.has_device()
          ? gpu::MakeNcclBackend(vigil, static_cast<int>(task.device()), task.nccl_path())
          : MakeTcpRing(vigil, task.address());
  const uint32_t seed = std::accumulate(
      me->run_id.begin(), me->run_id.end(), 0U,
      [](uint32_t sum, char c) { return sum * 31 + static_cast<unsigned char>(c); });
  const absl::Status status = gpu::RunSelfTest(vigil, *backend,
                                               {task.bytes(),
                                                static_cast<int>(task.iterations()),
                                                seed,
                                                task.all_reduce_only(),
                                                task.thorough(),
                                                {task.sweep().begin(), task.sweep().end()}},
                                               observer);
  Finish(status, progress);
  if (!status.ok()) {
    gpu::TellPeers(*client, status);
    client->Close();
    return backend->Abort();
  }
  if (const absl::Status closed = backend->Close(); !closed.ok()) {
    progress.set_teardown_trouble(Error(closed).headline());
    Send(progress);
  }
}

}  // namespace

int RunWorker(const std::string& task_json) {
  Task task;
  if (!FromJson(task_json, task) || fcntl(kProgressFd, F_SETFD, FD_CLOEXEC) != 0) {
    const absl::Status error = UsageError("only `muster check` can start its workers");
    PrintError(error);
    return ExitCode(error);
  }
  Progress progress;
  if (task.probe()) {
    LookForGpus(task, progress);
  } else {
    Test(task, progress);
  }
  return progress.has_failure() ? 1 : 0;
}

}  // namespace muster::check
