// `muster serve`, which runs a store until it is told to stop, and prints how to reach it.
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <mutex>
#include <thread>

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/log_queue.h"
#include "base/message_text.h"
#include "base/system/child_process.h"
#include "base/token_file.h"
#include "base/version.h"
#include "cli/commands/commands.h"
#include "cli/flags/serve_flags.h"
#include "cli/print_result.h"
#include "server/log.h"
#include "server/server.h"
#include "server/systemd.h"

namespace muster::cli {
namespace {

using EventType = core::Event::Type;

bool UsesEtcd(const ServerOptions& options) {
  return options.state && std::holds_alternative<etcd::Url>(*options.state);
}

std::string DescribeAccess(const ServerOptions& options) {
  if (!options.tls_client_ca.empty()) {
    return options.token_required ? "callers with a certificate and the token"
                                  : "callers with a certificate";
  }
  if (options.token_required) return "callers with the token";
  return absl::StrCat("callers with the token in ", Quoted(UserTokenPath()),
                      options.allow.empty() ? "" : ", and the ranges of --allow without it");
}

// Runs `print`, which writes to stdout, after the lines logged so far. If stdout is blocked, the
// printing goes on in the background, so that the store still stops when it is told to.
absl::Status PrintOrLeavePending(std::function<absl::Status()> print) {
  constexpr std::chrono::seconds kPrintTime(1);
  FlushLog(absl::FromChrono(kPrintTime));
  std::packaged_task<absl::Status()> task(std::move(print));
  std::future<absl::Status> printed = task.get_future();
  std::thread(std::move(task)).detach();
  return printed.wait_for(kPrintTime) == std::future_status::ready ? printed.get()
                                                                   : absl::OkStatus();
}

absl::Status AnnounceAddress(const Invocation& invocation, const ServerOptions& options,
                             Server& server, const Token& token) {
  const std::vector<Ip> ips = ReachableAt(options.bind);
  std::string all;
  for (const Ip& ip : ips) {
    absl::StrAppend(&all, all.empty() ? "" : ", ",
                    Endpoint{ip.ToString(), server.port()}.ToString());
  }
  const auto log = [&options](std::string text) {
    options.log({EventType::kStore, std::move(text)});
  };
  log(absl::StrCat("muster ", Version(), " serves at ", all, ", with room for ",
                   server.connections_max(), " connections"));
  log("it admits " + DescribeAccess(options));
  if (!token.job().empty()) log("that token opens only job " + Quoted(token.job()));
  if (ips.front().is_loopback()) log("only this host can reach that address");
  std::vector<Endpoint> stores = server.ListPeers();
  stores.push_back(server.address());
  const std::string address = JoinEndpoints(stores);
  if (UsesEtcd(options)) {
    log("MUSTER_ADDR should list every store, so use the line that the last one to start prints");
  }
  const bool tls = !options.tls_key.empty();
  if (tls) log("clients also need --tls-ca or MUSTER_TLS_CA, with the certificate's authority");
  log(absl::StrCat("its status page is ", tls ? "https" : "http", "://",
                   server.address().ToString(), "/ (password: the token)"));
  if (invocation.json) {
    return PrintOrLeavePending([=] { return PrintIfJson(invocation, "address", address); });
  }
  // The token is printed only on a terminal, since other output usually ends up in a log.
  const bool terminal = isatty(STDOUT_FILENO) != 0;
  if (!terminal && !options.token_required) {
    log("a host that does not share that file needs MUSTER_TOKEN, which `muster token` prints");
  }
  const std::string line =
      absl::StrCat("export MUSTER_ADDR=", ShellWord(address),
                   terminal ? " MUSTER_TOKEN=" + ShellWord(token.Text()) : "", "\n");
  return PrintOrLeavePending([line] { return Print(line); });
}

absl::Status ServeUntilStopped(const Invocation& invocation, ServerOptions options,
                               const Credentials& credentials) {
  MUSTER_ASSIGN_OR_RETURN(const Token token, FindOrMakeToken(credentials.token));
  options.token = token;
  options.token_required = !credentials.token.empty() || Env(kTokenVariable);

  // Use only the main heap. glibc grows a thread's own heap with one system call for every few
  // pages, and the main heap in larger steps. With many new connections, those calls are a
  // twentieth of the store's work.
  mallopt(M_ARENA_MAX, 1);
  // Merge freed memory at once. Otherwise glibc merges a million freed keys in one long step.
  mallopt(M_MXFAST, 0);

  // These signals are blocked before any thread starts, so that only sigwait() receives them.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigaddset(&stop, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  // The process that reads the address or the log may exit, and that must not kill the store.
  signal(SIGPIPE, SIG_IGN);
  // A write past the limit on file size then fails as on a full disk, instead of killing the store.
  signal(SIGXFSZ, SIG_IGN);

  std::mutex mutex;
  std::optional<absl::Status> stop_reason;  // Guarded by mutex.
  options.on_stop_needed = [&](const absl::Status& why) {
    const std::lock_guard lock(mutex);
    stop_reason = why;
    kill(getpid(), SIGTERM);
  };
  MUSTER_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(options));
  MUSTER_RETURN_IF_ERROR(AnnounceAddress(invocation, options, *server, token));
  NotifySystemd("READY=1");
  int received = 0;
  sigwait(&stop, &received);
  NotifySystemd("STOPPING=1");
  const std::lock_guard lock(mutex);
  if (stop_reason && !stop_reason->ok()) return *stop_reason;
  options.log({EventType::kStore, stop_reason ? "stopping, since its jobs are done"
                                              : "stopping on " + SignalName(received)});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> Serve(Invocation& invocation) {
  Parser parser(
      invocation,
      {"",
       "Runs a store until SIGTERM or Ctrl-C, and prints the line to paste on each node.\n"
       "It serves any number of jobs, and admits those who have your token, which it makes if need "
       "be.",
       "muster serve\nmuster serve --port 0 --bind 127.0.0.1\n"
       "muster serve --state /var/lib/muster --token-file /etc/muster/token\n"
       "muster serve --state etcd://10.0.0.1,10.0.0.2,10.0.0.3/muster"});
  ServerOptions options;
  LogFormat format = LogFormat::kText;
  Credentials credentials;
  DeclareServeFlags(parser, options, credentials, format);
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  if (options.stop_when_done && UsesEtcd(options)) {
    return UsageError("--exit-when-done cannot be used with etcd, since a standby would take over");
  }
  options.log = std::bind_front(WriteLog, format);
  StartLog(format);
  SetConsoleSink(QueueLogLine);
  // A store that has failed is to be started again soon, so its error waits only for FlushLog().
  LimitLogWaits(absl::ZeroDuration());
  const absl::Status status = ServeUntilStopped(invocation, options, credentials);
  if (status.ok()) return 0;
  if (format == LogFormat::kText) return status;
  options.log({EventType::kStoreProblem, Printable(Error(status).OneLine())});
  return ExitCode(status);
}

}  // namespace muster::cli
