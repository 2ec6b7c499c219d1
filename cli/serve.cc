#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "base/child.h"
#include "base/error.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/token.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/serve_flags.h"
#include "server/log.h"
#include "server/net/access.h"
#include "server/server.h"
#include "server/systemd.h"

namespace muster::cli {
namespace {

using EventType = core::Event::Type;

// The addresses at which workers may reach the store, likeliest first.
std::vector<Ip> ReachableAt(const ServerOptions& options) {
  if (!options.bind.is_wildcard()) return {options.bind};
  std::vector<Ip> ips;
  for (const Interface& interface : Interfaces()) {
    if (interface.ip.is_v4() || !options.bind.is_v4()) ips.push_back(interface.ip);
  }
  if (ips.empty()) ips.push_back(Ip::Loopback());
  return ips;
}

std::string DescribeAccess(const ServerOptions& options) {
  if (!options.tls_client_ca.empty()) {
    return options.token.empty() ? "callers with a certificate"
                                 : "callers with a certificate and the token";
  }
  if (!options.token.empty()) return "callers with the token";
  return options.allow ? "this host and the ranges of --allow, with no token"
                       : "this host and private addresses, with no token";
}

absl::Status Announce(const Invocation& invocation, const ServerOptions& options,
                      const Server& server) {
  const uint16_t port = server.port();
  const std::vector<Ip> ips = ReachableAt(options);
  std::string all;
  for (const Ip& ip : ips)
    absl::StrAppend(&all, all.empty() ? "" : ", ", Endpoint{ip.ToString(), port}.ToString());
  options.log(
      {EventType::kStore, absl::StrCat("muster ", Version(), " serves at ", all, ", with room for ",
                                       server.connections_max(), " connections")});
  options.log({EventType::kStore, "it admits " + DescribeAccess(options)});
  const Ip& best = ips.front();
  const std::vector<Subnet>& ranges = net::PrivateSubnets();
  if (best.is_loopback()) {
    options.log({EventType::kStore, "only this host can reach that address"});
  } else if (!options.allow && options.token.empty() && options.tls_client_ca.empty() &&
             std::none_of(ranges.begin(), ranges.end(),
                          [&best](const Subnet& subnet) { return subnet.Contains(best); })) {
    options.log({EventType::kStoreProblem,
                 best.ToString() + " is not a private address; other hosts on its network need "
                                   "--token-file or `--allow CIDR`"});
  }
  const std::string address = Endpoint{best.ToString(), port}.ToString();
  options.log(
      {EventType::kStore, absl::StrCat("its status page is http://", address, "/",
                                       options.token.empty() ? "" : " (password: the token)")});
  if (invocation.json) return PrintIfJson(invocation, "address", address);
  return Print(absl::StrCat("export MUSTER_ADDR=", ShellWord(address), "\n"));
}

absl::Status ServeUntilOver(const Invocation& invocation, ServerOptions options) {
  // One that is set but empty is refused: whatever was meant to fill it has failed.
  if (const char* token = std::getenv(kTokenVariable); token != nullptr && options.token.empty()) {
    MUSTER_ASSIGN_OR_RETURN(options.token, ParseToken(token, kTokenVariable));
  }

  // Blocked before any thread starts, so that only sigwait() takes them.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigaddset(&stop, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  // Whoever read the address or the log may go away, and the store must not go with them.
  signal(SIGPIPE, SIG_IGN);
  // A limit on file size is then a full disk.
  signal(SIGXFSZ, SIG_IGN);

  std::mutex mutex;
  std::optional<absl::Status> over;  // Guarded by mutex.
  options.on_over = [&](const absl::Status& why) {
    const std::lock_guard lock(mutex);
    over = why;
    kill(getpid(), SIGTERM);
  };
  MUSTER_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(options));
  MUSTER_RETURN_IF_ERROR(Announce(invocation, options, *server));
  NotifySystemd("READY=1");
  int received = 0;
  sigwait(&stop, &received);
  NotifySystemd("STOPPING=1");
  const std::lock_guard lock(mutex);
  if (over && !over->ok()) return *over;
  options.log({EventType::kStore,
               over ? "stopping, since its jobs are done" : "stopping on " + SignalName(received)});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> Serve(Invocation& invocation) {
  Parser parser(
      invocation,
      {"",
       "Runs a store until SIGTERM or Ctrl-C, and prints the line to paste on each node.\n"
       "Without a token it admits this host and the private address ranges, and serves any number "
       "of jobs.",
       "muster serve\nmuster serve --port 0 --bind 127.0.0.1\n"
       "muster serve --state /var/lib/muster --token-file /etc/muster/token"});
  ServerOptions options;
  LogFormat format = LogFormat::kText;
  DeclareServeFlags(parser, options, format);
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  options.log = std::bind_front(WriteLog, format);
  const absl::Status status = ServeUntilOver(invocation, options);
  if (status.ok()) return 0;
  if (format == LogFormat::kText) return status;
  options.log({EventType::kStoreProblem, Printable(Error(status).OneLine())});
  return ExitCode(status);
}

}  // namespace muster::cli
