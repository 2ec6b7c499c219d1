#include "launcher/process/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <map>
#include <set>

#include "absl/strings/numbers.h"
#include "base/console.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/file_io.h"
#include "base/system/child_process.h"
#include "base/time.h"
#include "client/session.h"
#include "launcher/process/descendant_processes.h"
#include "launcher/process/keeper.pb.h"
#include "launcher/process/output_fd_passing.h"
#include "launcher/process/output_forwarder.h"

namespace muster::launcher {
namespace {

// When a scheduler signals every process of the job, a worker may exit before the launcher has
// passed that signal on. The keeper waits this long for it, so as not to report a success.
constexpr absl::Duration kLauncherStopTime = absl::Milliseconds(500);
constexpr absl::Duration kLastReportTimeout = absl::Seconds(5);

absl::Duration MonotonicNow() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return absl::DurationFromTimespec(now);
}

void SendEvent(const KeeperEvent& event) {
  send(kKeeperSocketFd, &event, sizeof event, MSG_NOSIGNAL);
}

void CloseStandardStreams(const std::set<int>& fds) {
  const Fd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int fd : fds) dup2(null.get(), fd);
}

// A worker, with its pipe for KillGroupWhenClosed(). A forked one waits for a byte on that pipe.
struct WorkerChild {
  pid_t pid = 0;
  Pipe kill_pipe;
};

std::vector<WorkerChild> ParseForkedWorkers(const std::vector<std::string>& words) {
  std::vector<WorkerChild> workers;
  for (size_t i = 0; i + 2 < words.size(); i += 3) {
    const auto number = [&](size_t offset) {
      int value = 0;
      return absl::SimpleAtoi(words[i + offset], &value) ? value : -1;
    };
    workers.push_back({number(0), {Fd(number(1)), Fd(number(2))}});
  }
  return workers;
}

// Makes itself known to the launcher, and returns whether that still wants these workers.
bool AskLauncherToAdopt() {
  SendEvent({KeeperEvent::Kind::kForked, 0, getpid()});
  KeeperCommand command{};
  return recv(kKeeperSocketFd, &command, sizeof command, 0) == sizeof command &&
         command.kind == KeeperCommand::Kind::kAdopt;
}

class Keeper {
 public:
  enum class Outcome { kDone, kReleased, kLauncherDied };

  Keeper(const SpawnRequest& request, int signals)
      : request_(request), signals_(signals), lease_end_(absl::Nanoseconds(request.lease_end())) {}

  // Starts the workers, or lets them go on if they are `forked`.
  absl::Status StartWorkers(std::vector<WorkerChild> forked) {
    // These are closed on return, so that a stream ends when its last writer does.
    std::vector<Fd> streams;
    for (const SpawnRequest::Worker& worker : request_.workers()) {
      for (const int fd : {worker.stdout_fd(), worker.stderr_fd()}) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        streams.emplace_back(fd);
      }
    }
    for (int local_rank = 0; const SpawnRequest::Worker& worker : request_.workers()) {
      if (MonotonicNow() >= lease_end_)
        return Failure("the lease ended before the workers started");
      WorkerChild started;
      if (forked.empty()) {
        MUSTER_ASSIGN_OR_RETURN(started, StartAfresh(worker));
      } else {
        started = std::move(forked.at(static_cast<size_t>(local_rank)));
        WriteAll(started.kill_pipe.write.get(), "g");
      }
      KillGroupWhenClosed(started.kill_pipe, started.pid);
      kill_pipes_.push_back(std::move(started.kill_pipe));
      SendEvent({KeeperEvent::Kind::kStarted, local_rank, started.pid});
      workers_[started.pid] = local_rank++;
    }
    return absl::OkStatus();
  }

  // Reports the workers' exits and obeys the launcher, until no child is left or all that are left
  // must be killed or released.
  Outcome Serve() {
    while (true) {
      const bool has_command = Wait();
      if ((stopping_ || MonotonicNow() >= reap_from_) && !ReapChildren()) return Outcome::kDone;
      if (KeeperCommand command{}; has_command) {
        if (recv(kKeeperSocketFd, &command, sizeof command, 0) != sizeof command)
          return Outcome::kLauncherDied;
        if (command.kind == KeeperCommand::Kind::kKillAll) return Outcome::kDone;
        if (command.kind == KeeperCommand::Kind::kRelease) {
          for (const Pipe& pipe : kill_pipes_) fcntl(pipe.read.get(), F_SETFL, 0);
          return Outcome::kReleased;
        }
        Obey(command);
      } else if (!finished() && MonotonicNow() >= lease_end_) {
        SendEvent({KeeperEvent::Kind::kLeaseEnded});
        return Outcome::kDone;
      }
    }
  }

  void KillAll() const {
    for (const auto& [pid, local_rank] : workers_) kill(-pid, SIGKILL);
    KillDescendants();
  }

  bool finished() const { return succeeded_ == request_.workers_size(); }

 private:
  absl::StatusOr<WorkerChild> StartAfresh(const SpawnRequest::Worker& worker) const {
    ChildOptions options = OptionsOfWorker(worker);
    options.file_limit = request_.file_limit();
    MUSTER_ASSIGN_OR_RETURN(Pipe kill_pipe, Pipe::Open());
    options.descriptors = {{STDOUT_FILENO, worker.stdout_fd()},
                           {STDERR_FILENO, worker.stderr_fd()},
                           {KillPipeFd(options.file_limit), kill_pipe.read.get()}};
    MUSTER_ASSIGN_OR_RETURN(Child child, Child::Start(options));
    return WorkerChild{child.Release(), std::move(kill_pipe)};
  }

  // Waits for a signal, a command or a deadline, and returns whether there is a command.
  bool Wait() {
    const absl::Duration now = MonotonicNow();
    absl::Duration until = finished() ? absl::InfiniteDuration() : lease_end_;
    if (reap_from_ > now) until = std::min(until, reap_from_);
    const timespec timeout =
        absl::ToTimespec(std::clamp(until - now, absl::ZeroDuration(), absl::Hours(1)));
    std::array<pollfd, 2> fds = {{{kKeeperSocketFd, POLLIN, 0}, {signals_, POLLIN, 0}}};
    ppoll(fds.data(), fds.size(), &timeout, nullptr);
    for (signalfd_siginfo info{}; read(signals_, &info, sizeof info) > 0;) {
      if (info.ssi_signo != SIGCHLD) reap_from_ = MonotonicNow() + kLauncherStopTime;
    }
    return fds[0].revents != 0;
  }

  // Returns whether any child is left.
  bool ReapChildren() {
    pid_t pid = 0;
    for (int status = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto worker = workers_.extract(pid);
      if (!worker) continue;
      if (!stopping_ && status == 0) ++succeeded_;
      if (stopping_ && request_.signals_worker_first()) Terminate(pid);
      SendEvent({stopping_ ? KeeperEvent::Kind::kStopped : KeeperEvent::Kind::kExited,
                 worker.mapped(), status});
    }
    return pid == 0;
  }

  void Obey(const KeeperCommand& command) {
    if (command.kind == KeeperCommand::Kind::kExtendLease) {
      lease_end_ = absl::Nanoseconds(command.value);
    } else if (command.kind == KeeperCommand::Kind::kTerminateAll) {
      for (const ProcessInfo& process : FindDescendants(getpid())) Terminate(process.group);
    } else {
      SignalWorkers(static_cast<int>(command.value), command.kind == KeeperCommand::Kind::kStop);
    }
  }

  void SignalWorkers(int number, bool stops) {
    stopping_ = stopping_ || stops;
    // SIGUSR1 and SIGUSR2, with which schedulers warn of a stop, would kill a worker's helper
    // processes. So would any stop signal, while a Python worker needs its data loader to save.
    const bool worker_only =
        number == SIGUSR1 || number == SIGUSR2 || request_.signals_worker_first();
    for (const auto& [pid, local_rank] : workers_) {
      kill(worker_only ? pid : -pid, number);
      if (!worker_only && number == SIGTERM) terminated_.insert(pid);
      // A stopped process cannot act on a signal.
      if (stops) kill(-pid, SIGCONT);
    }
  }

  // Sends SIGTERM to a process group, unless it has had one. A second would interrupt a process
  // that is cleaning up after the first.
  void Terminate(pid_t group) {
    if (terminated_.insert(group).second) kill(-group, SIGTERM);
    kill(-group, SIGCONT);
  }

  const SpawnRequest& request_;
  const int signals_;
  // These two are times of the monotonic clock.
  absl::Duration lease_end_;
  absl::Duration reap_from_;
  // The local ranks of the workers that run, by pid.
  std::map<pid_t, int> workers_;
  std::vector<Pipe> kill_pipes_;
  int succeeded_ = 0;
  bool stopping_ = false;
  std::set<pid_t> terminated_;
};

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
  CloseStandardStreams(unused);
  OutputForwarder(std::move(routes)).AwaitEnd();
}

// Tells the store that the launcher has died and the workers are gone, so that the job need not
// wait for their lease to run out. The store's token is in this process's environment.
void ReportToStore(const SpawnRequest& request, bool finished) {
  if (!request.has_report_if_stopped()) return;
  CloseStandardStreams({STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
  const absl::StatusOr<std::unique_ptr<Session>> session =
      Session::Create({.address = request.store_address(), .job = request.job()});
  if (!session.ok()) return;
  v1::Request report;
  *report.mutable_report() = finished ? request.report_if_finished() : request.report_if_stopped();
  (*session)->Call(std::move(report), kLastReportTimeout).IgnoreError();
}

}  // namespace

int64_t ToKeeperTime(absl::Time time) {
  // The clocks are read in this order so that any delay between the two shortens the lease.
  const absl::Duration monotonic = MonotonicNow();
  return absl::ToInt64Nanoseconds(monotonic + (time - Now()));
}

int KillPipeFd(uint64_t file_limit) {
  // Scripts are unlikely to use this number.
  constexpr uint64_t kPreferred = 187;
  return static_cast<int>(std::min(kPreferred, file_limit / 2));
}

ChildOptions OptionsOfWorker(const SpawnRequest::Worker& worker) {
  ChildOptions options = {{worker.arguments().begin(), worker.arguments().end()}};
  for (const auto& variable : worker.environment())
    options.environment[variable.name()] = variable.value();
  return options;
}

int RunKeeper(const std::vector<std::string>& forked_workers) {
  SpawnRequest request;
  if (fcntl(kKeeperSocketFd, F_SETFD, FD_CLOEXEC) != 0 ||
      !request.ParseFromFileDescriptor(Fd(kSpawnRequestFd).get())) {
    PrintError(UsageError("only `muster run` can start a keeper"));
    return 2;
  }
  // Other launchers count this node as dead when its port refuses their calls. Holding the port
  // open makes sure that this does not happen while workers are alive.
  Fd peer_listener(request.has_peer_listener_fd() ? request.peer_listener_fd() : -1);
  fcntl(peer_listener.get(), F_SETFD, FD_CLOEXEC);
  // The keeper takes another name than "muster", so that it survives `pkill -9 muster` and cleans
  // up.
  prctl(PR_SET_NAME, "keeper");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, 0);
  // Schedulers signal every process of a job. The keeper blocks all signals, so that the launcher
  // alone decides how to react.
  sigset_t set;
  sigfillset(&set);
  sigprocmask(SIG_BLOCK, &set, nullptr);
  sigemptyset(&set);
  for (const int number : {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT}) sigaddset(&set, number);
  const Fd signals(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));

  Keeper keeper(request, signals.get());
  if (!forked_workers.empty() && !AskLauncherToAdopt()) {
    keeper.KillAll();
    return 0;
  }
  const absl::Status started = keeper.StartWorkers(ParseForkedWorkers(forked_workers));
  const Keeper::Outcome outcome = started.ok() ? keeper.Serve() : Keeper::Outcome::kDone;
  if (outcome != Keeper::Outcome::kReleased) keeper.KillAll();
  peer_listener.Close();
  if (!started.ok()) {
    SendEvent({KeeperEvent::Kind::kNotStarted});
    const std::string reason = Error(started).OneLine();
    send(kKeeperSocketFd, reason.data(), reason.size(), MSG_NOSIGNAL);
  }
  if (outcome == Keeper::Outcome::kReleased) ForwardLeftoverOutput();
  if (outcome == Keeper::Outcome::kLauncherDied) {
    std::error_code ignored;
    std::filesystem::remove_all(request.temporary_folder(), ignored);
    ReportToStore(request, keeper.finished());
  }
  return 0;
}

}  // namespace muster::launcher
