#include "launcher/torchrun_worker_store.h"

#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/log_queue.h"
#include "base/socket.h"
#include "base/time.h"
#include "proto/messages.h"
#include "server/server.h"

namespace muster::launcher {
namespace {

// The agent's forked children keep its end of the input open, so the input may not end when the
// agent dies. This process therefore checks this often whether its parent has changed.
constexpr int kAgentPollMilliseconds = 200;
constexpr absl::Duration kResolveTimeout = absl::Seconds(5);

absl::StatusOr<std::unique_ptr<Server>> StartTorchrunWorkerStore() {
  std::string line;
  std::getline(std::cin, line);
  const nlohmann::json settings = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!settings.is_object()) return UsageError("only the torchrun backend starts this store");
  WorkerStoreOptions workers = {.job = settings.value("job", ""),
                                .on_finding = nullptr,
                                .users = settings.value("users", std::vector<uid_t>())};
  // Root is admitted too, since a worker that starts a container often runs as root there.
  workers.users.push_back(0);
  // Only a node's --local-addr can be a host name. If that does not resolve it is skipped, since
  // the node's other addresses are listed too.
  const Deadline deadline = {Now() + kResolveTimeout};
  for (const std::string& host : settings.value("hosts", std::vector<std::string>())) {
    const std::vector<Ip> ips = Resolve(host, deadline).value_or(std::vector<Ip>());
    workers.hosts.insert(workers.hosts.end(), ips.begin(), ips.end());
  }
  ServerOptions options;
  options.port = 0;
  options.torch_only = true;
  options.log = [](const core::Event& event) {
    if (event.type == core::Event::Type::kCallerProblem) PrintWarning(event.text);
  };
  MUSTER_ASSIGN_OR_RETURN(std::unique_ptr<Server> server, Server::Start(options));
  server->RenewWorkers(std::move(workers));
  return server;
}

}  // namespace

int RunTorchrunWorkerStore() {
  // Schedulers signal every process of a job. This one ignores them, so that torchrun's agent alone
  // decides how to react.
  for (const int number : {SIGPIPE, SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2}) {
    signal(number, SIG_IGN);
  }
  const pid_t parent = getppid();
  const QueuedConsole console;
  const absl::StatusOr<std::unique_ptr<Server>> server = StartTorchrunWorkerStore();
  if (!server.ok()) {
    WriteAll(STDOUT_FILENO, absl::StrCat("{\"error\":", ToJson(ToProblem(server.status())), "}\n"));
    return ExitCode(server.status());
  }
  WriteAll(STDOUT_FILENO, absl::StrCat("{\"port\":", (*server)->port(), "}\n"));
  for (pollfd input = {STDIN_FILENO, POLLIN, 0}; getppid() == parent;) {
    if (poll(&input, 1, kAgentPollMilliseconds) > 0) break;
  }
  return 0;
}

}  // namespace muster::launcher
