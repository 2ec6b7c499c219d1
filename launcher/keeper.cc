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
#include "base/system/child.h"
#include "launcher/descendants.h"
#include "launcher/launcher.pb.h"
#include "launcher/output_pump.h"
#include "launcher/route_transfer.h"

namespace muster::launcher {
namespace {

void Tell(const KeeperNews& news) { send(kKeeperSocket, &news, sizeof news, MSG_NOSIGNAL); }

// Returns the local ranks by pid.
absl::StatusOr<std::map<pid_t, int>> StartWorkers(const KeeperOrders& orders) {
  // These are closed on return, so that a stream ends when the last process that writes to it does.
  std::vector<Fd> streams;
  for (const KeeperOrders::Worker& worker : orders.workers()) {
    for (const int fd : {worker.stdout_fd(), worker.stderr_fd()}) {
      fcntl(fd, F_SETFD, FD_CLOEXEC);
      streams.emplace_back(fd);
    }
  }
  std::map<pid_t, int> workers;
  for (int local_rank = 0; const KeeperOrders::Worker& worker : orders.workers()) {
    ChildOptions options = {{worker.arguments().begin(), worker.arguments().end()}};
    for (const auto& variable : worker.environment()) {
      options.environment[variable.name()] = variable.value();
    }
    options.descriptors = {{STDOUT_FILENO, worker.stdout_fd()},
                           {STDERR_FILENO, worker.stderr_fd()}};
    MUSTER_ASSIGN_OR_RETURN(Child child, Child::Start(options));
    Tell({KeeperNews::Kind::kStarted, local_rank, child.pid()});
    workers[child.Release()] = local_rank++;
  }
  return workers;
}

// `terminated` holds the process groups that have had SIGTERM. A second one would interrupt a
// process that is cleaning up after the first.
void TerminateAll(std::set<pid_t>& terminated) {
  for (const ProcessInfo& process : FindDescendants(getpid())) {
    if (terminated.insert(process.group).second) kill(-process.group, SIGTERM);
    // A stopped process cannot act on SIGTERM.
    kill(-process.group, SIGCONT);
  }
}

// Reports the workers' exits and follows the launcher's orders. Returns whether it sent kRelease.
bool Keep(std::map<pid_t, int> workers, int child_signals) {
  std::set<pid_t> terminated;
  while (true) {
    std::array<pollfd, 2> fds = {{{kKeeperSocket, POLLIN, 0}, {child_signals, POLLIN, 0}}};
    poll(fds.data(), fds.size(), -1);
    if (signalfd_siginfo info{}; fds[1].revents != 0)
      std::ignore = read(child_signals, &info, sizeof info);
    pid_t exited = 0;
    for (int status = 0; (exited = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (const auto worker = workers.extract(exited)) {
        Tell({KeeperNews::Kind::kExited, worker.mapped(), status});
      }
    }
    if (exited < 0) return false;  // No child is left.
    if (fds[0].revents == 0) continue;
    uint8_t order = 0;
    if (recv(kKeeperSocket, &order, 1, 0) != 1 || order == kKillAll) return false;
    if (order == kRelease) return true;
    if (order == kTerminateAll) {
      TerminateAll(terminated);
      continue;
    }
    // A warning must not reach a worker's helpers, which would die of it.
    const bool alone = order == SIGUSR1 || order == SIGUSR2;
    for (const auto& [pid, local_rank] : workers) {
      kill(alone ? pid : -pid, order);
      if (order == SIGTERM) terminated.insert(pid);
    }
  }
}

// Takes over the output of the processes that were released, and passes it on until it ends.
void PassOnOutput() {
  // The kernel reaps them from now on.
  signal(SIGCHLD, SIG_IGN);
  std::vector<Route> routes;
  std::set<int> unused = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
  while (std::optional<Route> route = ReceiveRoute(kKeeperSocket)) {
    unused.erase(route->console);
    routes.push_back(*std::move(route));
  }
  // Whoever reads the launcher's output waits for it to be closed.
  const Fd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int fd : unused) dup2(null.get(), fd);
  OutputPump(std::move(routes)).AwaitEnd();
}

}  // namespace

int RunKeeper() {
  KeeperOrders orders;
  if (fcntl(kKeeperSocket, F_SETFD, FD_CLOEXEC) != 0 ||
      !orders.ParseFromFileDescriptor(Fd(kKeeperOrders).get())) {
    PrintError(UsageError("only `muster run` can start a keeper"));
    return 2;
  }
  // Under another name than muster's, so that it outlasts `pkill -9 muster` and cleans up.
  prctl(PR_SET_NAME, "keeper");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, 0);
  // Schedulers signal every process of a job. The launcher decides what comes of that.
  sigset_t signals;
  sigfillset(&signals);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  const Fd child_signals(signalfd(-1, &signals, SFD_CLOEXEC));

  const absl::StatusOr<std::map<pid_t, int>> workers = StartWorkers(orders);
  if (!workers.ok()) {
    PrintError(workers.status());
  } else if (Keep(*workers, child_signals.get())) {
    PassOnOutput();
    return 0;
  }
  KillDescendants();
  return ExitCode(workers.status());
}

}  // namespace muster::launcher
