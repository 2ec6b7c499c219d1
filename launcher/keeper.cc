#include "launcher/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <map>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/system/child_process.h"
#include "launcher/descendant_processes.h"
#include "launcher/launcher.pb.h"
#include "launcher/output_fd_passing.h"
#include "launcher/output_forwarder.h"

namespace muster::launcher {
namespace {

void SendEvent(const WorkerEvent& event) {
  send(kKeeperSocketFd, &event, sizeof event, MSG_NOSIGNAL);
}

// Starts the workers, and returns a map from each one's pid to its local rank.
absl::StatusOr<std::map<pid_t, int>> StartWorkers(const SpawnRequest& request) {
  // These are closed on return, so that a stream ends when the last process that writes to it does.
  std::vector<Fd> streams;
  for (const SpawnRequest::Worker& worker : request.workers()) {
    for (const int fd : {worker.stdout_fd(), worker.stderr_fd()}) {
      fcntl(fd, F_SETFD, FD_CLOEXEC);
      streams.emplace_back(fd);
    }
  }
  std::map<pid_t, int> workers;
  for (int local_rank = 0; const SpawnRequest::Worker& worker : request.workers()) {
    ChildOptions options = {{worker.arguments().begin(), worker.arguments().end()}};
    for (const auto& variable : worker.environment()) {
      options.environment[variable.name()] = variable.value();
    }
    options.descriptors = {{STDOUT_FILENO, worker.stdout_fd()},
                           {STDERR_FILENO, worker.stderr_fd()}};
    MUSTER_ASSIGN_OR_RETURN(Child child, Child::Start(options));
    SendEvent({WorkerEvent::Kind::kStarted, local_rank, child.pid()});
    workers[child.Release()] = local_rank++;
  }
  return workers;
}

// Sends SIGTERM to each process group of descendants that is not yet in `terminated`, and adds it
// there. A second SIGTERM would interrupt a process that is cleaning up after the first.
void TerminateAll(std::set<pid_t>& terminated) {
  for (const ProcessInfo& process : FindDescendants(getpid())) {
    if (terminated.insert(process.group).second) kill(-process.group, SIGTERM);
    // A stopped process cannot act on SIGTERM.
    kill(-process.group, SIGCONT);
  }
}

// Reports the workers' exits and obeys the launcher's control bytes. Returns true if the launcher
// sent kRelease. Returns false if no child is left, or if all that are left must be killed.
bool ServeLauncher(std::map<pid_t, int> workers, int child_signals) {
  std::set<pid_t> terminated;
  while (true) {
    std::array<pollfd, 2> fds = {{{kKeeperSocketFd, POLLIN, 0}, {child_signals, POLLIN, 0}}};
    poll(fds.data(), fds.size(), -1);
    if (signalfd_siginfo info{}; fds[1].revents != 0)
      std::ignore = read(child_signals, &info, sizeof info);
    pid_t exited = 0;
    for (int status = 0; (exited = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (const auto worker = workers.extract(exited)) {
        SendEvent({WorkerEvent::Kind::kExited, worker.mapped(), status});
      }
    }
    if (exited < 0) return false;  // No child is left.
    if (fds[0].revents == 0) continue;
    uint8_t control = 0;
    if (recv(kKeeperSocketFd, &control, 1, 0) != 1 || control == kKillAll) return false;
    if (control == kRelease) return true;
    if (control == kTerminateAll) {
      TerminateAll(terminated);
      continue;
    }
    // SIGUSR1 and SIGUSR2, with which schedulers warn of a stop, go to the worker alone and not to
    // its process group. They would kill its helper processes.
    const bool worker_only = control == SIGUSR1 || control == SIGUSR2;
    for (const auto& [pid, local_rank] : workers) {
      kill(worker_only ? pid : -pid, control);
      if (control == SIGTERM) terminated.insert(pid);
    }
  }
}

// Takes over the output of the processes that were released, and forwards it until it ends.
void ForwardLeftoverOutput() {
  // From now on the kernel reaps the children.
  signal(SIGCHLD, SIG_IGN);
  std::vector<OutputRoute> routes;
  std::set<int> unused = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
  while (std::optional<OutputRoute> route = ReceiveOutputRoute(kKeeperSocketFd)) {
    unused.erase(route->console);
    routes.push_back(*std::move(route));
  }
  // Whoever reads the launcher's output waits for it to be closed, so let go of the standard
  // streams that no route writes to.
  const Fd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int fd : unused) dup2(null.get(), fd);
  OutputForwarder(std::move(routes)).AwaitEnd();
}

}  // namespace

int RunKeeper() {
  SpawnRequest request;
  if (fcntl(kKeeperSocketFd, F_SETFD, FD_CLOEXEC) != 0 ||
      !request.ParseFromFileDescriptor(Fd(kSpawnRequestFd).get())) {
    PrintError(UsageError("only `muster run` can start a keeper"));
    return 2;
  }
  // The keeper takes another name than "muster", so that it survives `pkill -9 muster` and cleans
  // up.
  prctl(PR_SET_NAME, "keeper");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, 0);
  // Schedulers signal every process of a job. The keeper blocks all signals, so that the launcher
  // alone decides how to react.
  sigset_t signals;
  sigfillset(&signals);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  const Fd child_signals(signalfd(-1, &signals, SFD_CLOEXEC));

  const absl::StatusOr<std::map<pid_t, int>> workers = StartWorkers(request);
  if (!workers.ok()) {
    PrintError(workers.status());
  } else if (ServeLauncher(*workers, child_signals.get())) {
    ForwardLeftoverOutput();
    return 0;
  }
  KillDescendants();
  return ExitCode(workers.status());
}

}  // namespace muster::launcher
