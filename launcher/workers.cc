#include "launcher/workers.h"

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
#include "launcher/route_transfer.h"

namespace muster::launcher {
namespace {

// More than the keeper allows itself.
constexpr absl::Duration kKeeperExitTime = absl::Seconds(15);

bool Hear(int socket, KeeperNews& news) {
  ssize_t got = recv(socket, &news, sizeof news, 0);
  // If the keeper exits with an order unread, this error comes once, ahead of its last packets.
  if (got < 0 && errno == ECONNRESET) got = recv(socket, &news, sizeof news, 0);
  return got == sizeof news;
}

KeeperOrders MakeOrders(const std::vector<WorkerSpec>& specs, const Wiring& wiring,
                        std::map<int, int>& descriptors) {
  KeeperOrders orders;
  int next = kKeeperOrders;
  for (size_t i = 0; i < specs.size(); ++i) {
    KeeperOrders::Worker& worker = *orders.add_workers();
    worker.mutable_arguments()->Assign(specs[i].command.begin(), specs[i].command.end());
    for (const auto& [name, value] : specs[i].environment) {
      KeeperOrders::Variable& variable = *worker.add_environment();
      variable.set_name(name);
      variable.set_value(value);
    }
    worker.set_stdout_fd(++next);
    descriptors[next] = wiring.workers[i].out.get();
    worker.set_stderr_fd(++next);
    descriptors[next] = wiring.workers[i].err.get();
  }
  return orders;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Workers>> Workers::Start(
    const std::vector<WorkerSpec>& specs, const EnvironmentChanges& shared_environment,
    Wiring wiring, std::function<void(int local_rank, int status)> on_exit) {
  // Should the keeper be killed, its orphans come here.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::array<int, 2> ends = {-1, -1};
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
  std::unique_ptr<Workers> workers(new Workers);
  workers->socket_ = Fd(ends[0]);
  Fd theirs(ends[1]);
  const Fd file(memfd_create("orders", MFD_CLOEXEC));
  ChildOptions options = {{"/proc/self/exe", kKeeperCommand}, shared_environment};
  options.descriptors = {{kKeeperSocket, theirs.get()}, {kKeeperOrders, file.get()}};
  if (!theirs.valid() ||
      !MakeOrders(specs, wiring, options.descriptors).SerializeToFileDescriptor(file.get()) ||
      lseek(file.get(), 0, SEEK_SET) != 0) {
    return Failure("cannot prepare the workers: " + ErrnoText(errno));
  }
  MUSTER_ASSIGN_OR_RETURN(Child keeper, Child::Start(options));
  workers->keeper_.emplace(std::move(keeper));
  theirs.Close();
  for (const Wiring::Worker& worker : wiring.workers) {
    workers->stderr_routes_.push_back(worker.stderr_route);
  }
  wiring.workers.clear();
  workers->pump_.emplace(std::move(wiring.routes));

  const int socket = workers->socket_.get();
  std::set<int> running;
  for (KeeperNews news{}; running.size() < specs.size();) {
    if (!Hear(socket, news)) return Failure("the workers could not be started");
    workers->pids_.push_back(news.value);
    running.insert(news.local_rank);
  }
  workers->listener_ = std::thread([socket, running, on_exit = std::move(on_exit)]() mutable {
    for (KeeperNews news{}; !running.empty() && Hear(socket, news);) {
      running.erase(news.local_rank);
      on_exit(news.local_rank, news.value);
    }
    // The kernel kills the workers of a keeper that died.
    for (const int local_rank : running) on_exit(local_rank, SIGKILL);
  });
  return workers;
}

Workers::~Workers() {
  KillAll();
  if (keeper_ && keeper_->Wait(Now() + kKeeperExitTime) != 0) {
    keeper_.reset();
    KillDescendants();
  }
  shutdown(socket_.get(), SHUT_RDWR);
  if (listener_.joinable()) listener_.join();
}

bool Workers::SendOrder(uint8_t order) const {
  return send(socket_.get(), &order, 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
}

void Workers::Signal(int signal) const { SendOrder(static_cast<uint8_t>(signal)); }

void Workers::KillAll() const { SendOrder(kKillAll); }

std::vector<ProcessInfo> Workers::AwaitLeftovers(absl::Time deadline) {
  if (!keeper_ || keeper_->Wait(deadline)) return {};
  return FindDescendants(keeper_->pid());
}

void Workers::TerminateLeftovers() const { SendOrder(kTerminateAll); }

void Workers::ReleaseLeftovers() {
  if (!keeper_ || !pump_ || keeper_->Wait(Now())) return;
  const std::vector<Route> routes = pump_->TakeOpenRoutes();
  if (!SendOrder(kRelease)) return;
  const timeval timeout = absl::ToTimeval(kKeeperExitTime);
  setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  for (const Route& route : routes) {
    if (SendRoute(socket_.get(), route)) continue;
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

std::vector<std::string> Workers::LastLinesOfStderr(int local_rank) {
  return pump_->LastLines(stderr_routes_[static_cast<size_t>(local_rank)]);
}

}  // namespace muster::launcher
