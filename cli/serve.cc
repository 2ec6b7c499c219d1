#include <algorithm>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/child.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/time.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/server_flags.h"
#include "server/log.h"
#include "server/net/access.h"
#include "server/server.h"

namespace muster::cli {
namespace {

void DeclareFlags(Parser& parser, ServerOptions& options) {
  parser.Option("--port", "N", "The port (default: 29400; 0 picks a free one)",
                [&options](const std::string& value) {
                  MUSTER_ASSIGN_OR_RETURN(const int64_t port,
                                          ParseInteger(value, "--port", 0, UINT16_MAX));
                  options.port = static_cast<uint16_t>(port);
                  return absl::OkStatus();
                });
  parser.Option("--bind", "ADDR", "The address to listen on (default: all of this host's)",
                [&options](const std::string& value) {
                  MUSTER_ASSIGN_OR_RETURN(options.bind, ParseBindAddress(value));
                  return absl::OkStatus();
                });
  parser.Option("--world-size", "N", "The size for callers that give none",
                [&options](const std::string& value) {
                  MUSTER_ASSIGN_OR_RETURN(const int64_t size,
                                          ParseInteger(value, "--world-size", 1, kWorldSizeMax));
                  options.default_world_size = static_cast<uint32_t>(size);
                  return absl::OkStatus();
                });
  parser.Option("--allow", "CIDR",
                "Admit these addresses instead of the private ranges; repeatable",
                [&options](const std::string& value) { return TakeAllowed(value, options.allow); });
  parser.Option("--job-ports", "FIRST-LAST",
                "The ports that `muster env --job` gives out (default: the 99 after --port)",
                [&options](const std::string& value) {
                  const std::pair<std::string, std::string> ends =
                      absl::StrSplit(value, absl::MaxSplits('-', 1));
                  MUSTER_ASSIGN_OR_RETURN(const int64_t first,
                                          ParseInteger(ends.first, "--job-ports", 1, UINT16_MAX));
                  MUSTER_ASSIGN_OR_RETURN(
                      const int64_t last,
                      ParseInteger(ends.second.empty() ? ends.first : ends.second, "--job-ports",
                                   first, UINT16_MAX));
                  options.job_ports.emplace(first, last);
                  return absl::OkStatus();
                });
  parser.Json();
}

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

absl::Status Announce(const Invocation& invocation, const ServerOptions& options, uint16_t port) {
  const std::vector<Ip> ips = ReachableAt(options);
  std::string all;
  for (const Ip& ip : ips)
    absl::StrAppend(&all, all.empty() ? "" : ", ", Endpoint{ip.ToString(), port}.ToString());
  WriteLog(false, absl::StrCat("muster ", Version(), " serves at ", all, ", with room for ",
                               RaiseFileLimit() - kReservedFiles, " connections"));
  const Ip& best = ips.front();
  const std::vector<Subnet>& admitted = options.allow ? *options.allow : net::PrivateSubnets();
  if (best.is_loopback()) {
    WriteLog(false, "only this host can reach that address");
  } else if (!options.allow &&
             std::none_of(admitted.begin(), admitted.end(),
                          [&best](const Subnet& subnet) { return subnet.Contains(best); })) {
    WriteLog(true, best.ToString() +
                       " is not a private address; other hosts on its network need `--allow CIDR`");
  }
  const std::string address = Endpoint{best.ToString(), port}.ToString();
  if (invocation.json) return PrintIfJson(invocation, "address", address);
  return Print(absl::StrCat("export MUSTER_ADDR=", ShellWord(address), "\n"));
}

}  // namespace

absl::Status Serve(Invocation& invocation) {
  Parser parser(
      invocation,
      {"",
       "Runs a store until SIGTERM or Ctrl-C, and prints the line to paste on each node.\n"
       "It admits this host and the private address ranges, and serves any number of jobs.",
       "muster serve\nmuster serve --port 0 --bind 127.0.0.1\nmuster serve --allow "
       "203.0.113.0/24"});
  ServerOptions options;
  DeclareFlags(parser, options);
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  options.log = WriteLog;

  // Blocked before any thread starts, so that only sigwait() takes them.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigaddset(&stop, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  // Whoever read the address or the log may go away, and the store must not go with them.
  signal(SIGPIPE, SIG_IGN);

  MUSTER_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(options));
  MUSTER_RETURN_IF_ERROR(Announce(invocation, options, server->port()));
  int received = 0;
  sigwait(&stop, &received);
  WriteLog(false, "stopping on " + SignalName(received));
  return absl::OkStatus();
}

}  // namespace muster::cli
