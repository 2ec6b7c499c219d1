#include "launcher/process/worker_processes.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/socket.h"
#include "base/time.h"
#include "launcher/process/descendant_processes.h"
#include "launcher/process/output_fd_passing.h"
#include "watch/symptom.h"

namespace muster::launcher {
namespace {

// This is longer than the keeper spends in KillDescendants().
constexpr absl::Duration kKeeperExitTime = absl::Seconds(15);
// How long to wait for a worker's helper processes, such as a `tee`, which exit by themselves once
// the worker has.
constexpr absl::Duration kHelperTime = absl::Seconds(1);
// The fork server first looks at every file that it has loaded, perhaps over a network.
constexpr absl::Duration kForkTime = absl::Seconds(10);
constexpr size_t kReasonBytesMax = 4096;

bool ReceiveEvent(int socket, KeeperEvent& event) {
  ssize_t got = recv(socket, &event, sizeof event, 0);
  // If the keeper exits without reading a command, recv() fails once with this error before it
  // returns the keeper's last packets.
  if (got < 0 && errno == ECONNRESET) got = recv(socket, &event, sizeof event, 0);
  return got == sizeof event;
}

// Completes the request for the keeper, and adds to `descriptors` those that it must inherit.
void CompleteRequest(WorkersToStart& workers, std::map<int, int>& descriptors) {
  auto inherit = [&descriptors, next = kSpawnRequestFd](int fd) mutable {
    descriptors[++next] = fd;
    return next;
  };
  for (size_t i = 0; i < workers.specs.size(); ++i) {
    const WorkerSpec& spec = workers.specs[i];
    SpawnRequest::Worker& worker = *workers.request.add_workers();
    worker.mutable_arguments()->Assign(spec.command.begin(), spec.command.end());
    for (const auto& [name, value] : spec.environment) {
      SpawnRequest::Variable& variable = *worker.add_environment();
      variable.set_name(name);
      variable.set_value(value);
    }
    worker.set_stdout_fd(inherit(workers.stdio.workers[i].out.get()));
    worker.set_stderr_fd(inherit(workers.stdio.workers[i].err.get()));
  }
  if (workers.peer_listener >= 0)
    workers.request.set_peer_listener_fd(inherit(workers.peer_listener));
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerProcesses>> WorkerProcesses::Start(WorkersToStart workers) {
  // If the keeper is killed, its orphans become children of this process, which can then kill them.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::unique_ptr<WorkerProcesses> started(new WorkerProcesses);
  ChildOptions options = {{"/proc/self/exe", kKeeperCommand}, workers.shared_environment};
  CompleteRequest(workers, options.descriptors);
  if (workers.fork)
    MUSTER_RETURN_IF_ERROR(started->StartKeeper(options, workers.request, workers.fork));
  started->was_forked_ = started->keeper_.has_value();
  if (!started->was_forked_)
    MUSTER_RETURN_IF_ERROR(started->StartKeeper(options, workers.request, nullptr));
  for (int rank = workers.first_rank; const WorkerStdio::Worker& worker : workers.stdio.workers) {
    started->stdout_routes_.push_back(worker.stdout_route);
    started->stderr_routes_.push_back(worker.stderr_route);
    started->failures_.push_back({.rank = rank++,
                                  .last_lines = {},
                                  .error_file = worker.error_file,
                                  .has_one_stream = worker.stdout_route == worker.stderr_route,
                                  .python = workers.python});
  }
  workers.stdio.workers.clear();
  started->forwarder_.emplace(std::move(workers.stdio.routes));

  for (KeeperEvent event{}; started->pids_.size() < workers.specs.size();) {
    if (!ReceiveEvent(started->socket_.get(), event))
      return Failure("the workers could not be started");
    if (event.kind == KeeperEvent::Kind::kNotStarted) {
      std::array<char, kReasonBytesMax> reason{};
      const ssize_t got = recv(started->socket_.get(), reason.data(), reason.size(), 0);
      return Failure(Printable({reason.data(), static_cast<size_t>(std::max<ssize_t>(got, 0))}));
    }
    started->pids_.push_back(event.value);
  }
  return started;
}

absl::Status WorkerProcesses::StartKeeper(ChildOptions options, const SpawnRequest& request,
                                          const ForkWorkers& fork) {
  std::array<int, 2> ends = {-1, -1};
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
  socket_ = Fd(ends[0]);
  Fd keeper_end(ends[1]);
  const Fd file(memfd_create("spawn-request", MFD_CLOEXEC));
  options.descriptors.insert({{kKeeperSocketFd, keeper_end.get()}, {kSpawnRequestFd, file.get()}});
  if (!keeper_end.valid() || !request.SerializeToFileDescriptor(file.get()) ||
      lseek(file.get(), 0, SEEK_SET) != 0) {
    return Failure("cannot prepare the workers: " + ErrnoText(errno));
  }
  if (!fork) {
    MUSTER_ASSIGN_OR_RETURN(Child keeper, Child::Start(options));
    keeper_.emplace(std::move(keeper));
    return absl::OkStatus();
  }
  if (!fork(options, request)) return absl::OkStatus();
  keeper_end.Close();
  // Enough of the lease must be left to start the workers afresh.
  const absl::Duration lease = absl::Nanoseconds(request.lease_end() - ToKeeperTime(Now()));
  if (KeeperEvent event{};
      AwaitReady(socket_.get(), POLLIN, {Now() + std::min(kForkTime, lease / 2)}) &&
      ReceiveEvent(socket_.get(), event)) {
    keeper_.emplace(Child::Adopt(event.value));
    Send({KeeperCommand::Kind::kAdopt});
  }
  return absl::OkStatus();
}

WorkerProcesses::~WorkerProcesses() { KillAll(); }

void WorkerProcesses::KillAll() {
  if (keeper_) Send({KeeperCommand::Kind::kKillAll});
  ReapKeeper();
  if (forwarder_) forwarder_->StopAllButStdout();
}

void WorkerProcesses::Watch(std::function<void(Event)> on_event) {
  reader_ = std::thread([this, on_event = std::move(on_event)] { ReadEvents(on_event); });
}

void WorkerProcesses::StopWatching() {
  watching_ = false;
  shutdown(socket_.get(), SHUT_RD);
  if (reader_.joinable()) reader_.join();
}

void WorkerProcesses::ReadEvents(const std::function<void(Event)>& on_event) {
  std::set<int> running;
  for (size_t i = 0; i < pids_.size(); ++i) running.insert(static_cast<int>(i));
  KeeperEvent event{};
  const auto receive = [&] {
    if (!ReceiveEvent(socket_.get(), event)) return false;
    if (event.kind == KeeperEvent::Kind::kLeaseEnded) {
      on_event(LeaseRanOut{});
    } else {
      running.erase(event.local_rank);
      on_event(DescribeExit(event));
    }
    return true;
  };
  while (!running.empty() && receive()) {
  }
  while (running.empty() && !AwaitReady(socket_.get(), POLLIN, {Now() + kHelperTime})) {
    const std::vector<ProcessInfo> leftovers = FindDescendants(keeper_->pid());
    if (leftovers.empty()) continue;
    on_event(LeftoversFound{DescribeProcesses(leftovers)});
    break;
  }
  while (receive()) {
  }
  if (!watching_) return;
  // The keeper has killed the rest, or the kernel has if the keeper died.
  for (const int local_rank : running)
    on_event(DescribeExit({KeeperEvent::Kind::kExited, local_rank, SIGKILL}));
  ReapKeeper();
  on_event(WorkersGone{});
}

WorkerExited WorkerProcesses::DescribeExit(const KeeperEvent& event) {
  using How = WorkerExited::How;
  const bool was_stopped = event.kind == KeeperEvent::Kind::kStopped;
  if (event.value == 0 && !was_stopped) return {event.local_rank, How::kSucceeded};
  const auto index = static_cast<size_t>(event.local_rank);
  WorkerFailure& failure = failures_[index];
  failure.pid = pids_[index];
  failure.status = event.value;
  if (was_stopped)
    return {.local_rank = event.local_rank,
            .how = How::kStopped,
            .description = failure.Describe(),
            .code = failure.code()};
  failure.last_lines = forwarder_->LastLines(stderr_routes_[index]);
  for (const size_t route : {stderr_routes_[index], stdout_routes_[index]}) {
    if (failure.exception.empty())
      failure.exception = std::string(watch::FindLastException(forwarder_->Tail(route)));
  }
  return {event.local_rank,          How::kFailed,       failure.Describe(), failure.FindSymptom(),
          failure.DiedOfOwnSignal(), /*had_hook=*/false, failure.code()};
}

void WorkerProcesses::ReapKeeper() {
  const bool exited_cleanly = !keeper_ || keeper_->Wait(Now() + kKeeperExitTime) == 0;
  keeper_.reset();
  if (!exited_cleanly) KillDescendants();
}

void WorkerProcesses::Send(KeeperCommand command) const {
  send(socket_.get(), &command, sizeof command, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void WorkerProcesses::ReleaseLeftovers() {
  if (!keeper_) return;
  const std::vector<OutputRoute> routes = forwarder_->TakeOpenRoutes();
  Send({KeeperCommand::Kind::kRelease});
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

}  // namespace muster::launcher
