#include "launcher/worker_processes.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/time.h"
#include "launcher/keeper.h"
#include "launcher/launcher.pb.h"
#include "launcher/output_fd_passing.h"

namespace muster::launcher {
namespace {

// This is longer than the keeper spends in KillDescendants().
constexpr absl::Duration kKeeperExitTime = absl::Seconds(15);

bool ReceiveEvent(int socket, WorkerEvent& event) {
  ssize_t got = recv(socket, &event, sizeof event, 0);
  // If the keeper exits without reading a control byte, recv() fails once with this error before it
  // returns the keeper's last packets.
  if (got < 0 && errno == ECONNRESET) got = recv(socket, &event, sizeof event, 0);
  return got == sizeof event;
}

// Returns the request for the keeper, and adds to `descriptors` the streams that it must inherit.
SpawnRequest MakeSpawnRequest(const std::vector<WorkerSpec>& specs, const WorkerStdio& stdio,
                              std::map<int, int>& descriptors) {
  SpawnRequest request;
  int next = kSpawnRequestFd;
  for (size_t i = 0; i < specs.size(); ++i) {
    SpawnRequest::Worker& worker = *request.add_workers();
    worker.mutable_arguments()->Assign(specs[i].command.begin(), specs[i].command.end());
    for (const auto& [name, value] : specs[i].environment) {
      SpawnRequest::Variable& variable = *worker.add_environment();
      variable.set_name(name);
      variable.set_value(value);
    }
    worker.set_stdout_fd(++next);
    descriptors[next] = stdio.workers[i].out.get();
    worker.set_stderr_fd(++next);
    descriptors[next] = stdio.workers[i].err.get();
  }
  return request;
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerProcesses>> WorkerProcesses::Start(
    const std::vector<WorkerSpec>& specs, const EnvironmentChanges& shared_environment,
    WorkerStdio stdio, std::function<void(int local_rank, int status)> on_exit) {
  // If the keeper is killed, its orphans become children of this process, which can then kill them.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::array<int, 2> ends = {-1, -1};
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
  std::unique_ptr<WorkerProcesses> workers(new WorkerProcesses);
  workers->socket_ = Fd(ends[0]);
  Fd keeper_end(ends[1]);
  const Fd file(memfd_create("orders", MFD_CLOEXEC));
  ChildOptions options = {{"/proc/self/exe", kKeeperCommand}, shared_environment};
  options.descriptors = {{kKeeperSocketFd, keeper_end.get()}, {kSpawnRequestFd, file.get()}};
  if (!keeper_end.valid() ||
      !MakeSpawnRequest(specs, stdio, options.descriptors).SerializeToFileDescriptor(file.get()) ||
      lseek(file.get(), 0, SEEK_SET) != 0) {
    return Failure("cannot prepare the workers: " + ErrnoText(errno));
  }
  MUSTER_ASSIGN_OR_RETURN(Child keeper, Child::Start(options));
  workers->keeper_.emplace(std::move(keeper));
  keeper_end.Close();
  for (const WorkerStdio::Worker& worker : stdio.workers) {
    workers->stderr_routes_.push_back(worker.stderr_route);
  }
  stdio.workers.clear();
  workers->forwarder_.emplace(std::move(stdio.routes));

  const int socket = workers->socket_.get();
  std::set<int> running;
  for (WorkerEvent event{}; running.size() < specs.size();) {
    if (!ReceiveEvent(socket, event)) return Failure("the workers could not be started");
    workers->pids_.push_back(event.value);
    running.insert(event.local_rank);
  }
  workers->listener_ = std::thread([socket, running, on_exit = std::move(on_exit)]() mutable {
    for (WorkerEvent event{}; !running.empty() && ReceiveEvent(socket, event);) {
      running.erase(event.local_rank);
      on_exit(event.local_rank, event.value);
    }
    // The kernel kills the workers of a keeper that died.
    for (const int local_rank : running) on_exit(local_rank, SIGKILL);
  });
  return workers;
}

WorkerProcesses::~WorkerProcesses() {
  KillAll();
  if (keeper_ && keeper_->Wait(Now() + kKeeperExitTime) != 0) {
    keeper_.reset();
    KillDescendants();
  }
  shutdown(socket_.get(), SHUT_RDWR);
  if (listener_.joinable()) listener_.join();
}

bool WorkerProcesses::SendControl(uint8_t control) const {
  return send(socket_.get(), &control, 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
}

void WorkerProcesses::Signal(int signal) const { SendControl(static_cast<uint8_t>(signal)); }

void WorkerProcesses::KillAll() const { SendControl(kKillAll); }

std::vector<ProcessInfo> WorkerProcesses::AwaitLeftovers(absl::Time deadline) {
  if (!keeper_ || keeper_->Wait(deadline)) return {};
  return FindDescendants(keeper_->pid());
}

void WorkerProcesses::TerminateLeftovers() const { SendControl(kTerminateAll); }

void WorkerProcesses::ReleaseLeftovers() {
  if (!keeper_ || !forwarder_ || keeper_->Wait(Now())) return;
  const std::vector<OutputRoute> routes = forwarder_->TakeOpenRoutes();
  if (!SendControl(kRelease)) return;
  const timeval timeout = absl::ToTimeval(kKeeperExitTime);
  setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  for (const OutputRoute& route : routes) {
    if (SendOutputRoute(socket_.get(), route)) continue;
    // The keeper has exited if the last leftover has just ended.
    if (errno != EPIPE && errno != ECONNRESET) {
      PrintWarning("cannot pass on the output of what the workers left running: " +
                   ErrnoText(errno));
    }
    break;
  }
  shutdown(socket_.get(), SHUT_WR);
  keeper_->Release();
  keeper_.reset();
}

std::vector<std::string> WorkerProcesses::LastLinesOfStderr(int local_rank) {
  return forwarder_->LastLines(stderr_routes_[static_cast<size_t>(local_rank)]);
}

}  // namespace muster::launcher
