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
#include <filesystem>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/child.h"
#include "base/console.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/time.h"
#include "launcher/launcher.pb.h"

namespace muster::launcher {
namespace {

// For helpers, such as a `tee`, that end by themselves once their worker has.
constexpr absl::Duration kStragglerTime = absl::Seconds(1);
// A process that is stuck in a driver can outlive even SIGKILL.
constexpr absl::Duration kKillTime = absl::Seconds(10);
constexpr absl::Duration kReapPause = absl::Milliseconds(2);

// Returns whether any child is left.
bool ReapAll() {
  pid_t pid = 0;
  while ((pid = waitpid(-1, nullptr, WNOHANG)) > 0) {
  }
  return pid == 0;
}

void Tell(const KeeperNews& news) { send(kKeeperSocket, &news, sizeof news, MSG_NOSIGNAL); }

// Returns the local ranks by pid.
absl::StatusOr<std::map<pid_t, int>> StartWorkers(const KeeperOrders& orders) {
  for (const KeeperOrders::Worker& worker : orders.workers()) {
    for (const int fd : {worker.stdout_fd(), worker.stderr_fd()}) fcntl(fd, F_SETFD, FD_CLOEXEC);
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

// Returns whether the launcher said kFinish, rather than going away.
bool Keep(std::map<pid_t, int> workers, int child_signals) {
  while (true) {
    std::array<pollfd, 2> fds = {{{kKeeperSocket, POLLIN, 0}, {child_signals, POLLIN, 0}}};
    poll(fds.data(), fds.size(), -1);
    if (signalfd_siginfo info{}; fds[1].revents != 0)
      std::ignore = read(child_signals, &info, sizeof info);
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (const auto worker = workers.extract(pid)) {
        Tell({KeeperNews::Kind::kExited, worker.mapped(), status});
      }
    }
    if (fds[0].revents == 0) continue;
    uint8_t order = 0;
    if (recv(kKeeperSocket, &order, 1, 0) != 1) return false;
    if (order == kFinish) return true;
    // A warning must not reach a worker's helpers, which would die of it.
    const bool alone = order == SIGUSR1 || order == SIGUSR2;
    for (const auto& [pid, local_rank] : workers) kill(alone ? pid : -pid, order);
  }
}

}  // namespace

void KillDescendants() {
  for (const absl::Time end = Now() + kKillTime; ReapAll() && Now() < end;) {
    std::error_code error;
    for (std::filesystem::directory_iterator it("/proc", error), last; !error && it != last;
         it.increment(error)) {
      pid_t pid = 0;
      if (!absl::SimpleAtoi(it->path().filename().string(), &pid)) continue;
      const std::string stat = ReadFile(it->path() / "stat").value_or("");
      // After the name come the state and the parent. Only a child's pid is sure not to be reused.
      const std::vector<std::string> fields =
          absl::StrSplit(stat.substr(stat.rfind(')') + 1), absl::MaxSplits(' ', 3));
      if (fields.size() > 2 && fields[2] == std::to_string(getpid())) kill(pid, SIGKILL);
    }
    absl::SleepFor(kReapPause);
  }
}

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
    for (const absl::Time end = Now() + kStragglerTime; ReapAll() && Now() < end;) {
      absl::SleepFor(kReapPause);
    }
  }
  KillDescendants();
  return ExitCode(workers.status());
}

}  // namespace muster::launcher
