#include "server/net/bind_port.h"

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/identify_listener.h"
#include "base/network_interfaces.h"
#include "base/socket.h"
#include "base/time.h"
#include "server/net/port_holder.h"

namespace muster::net {
namespace {

constexpr absl::Duration kIdentifyTimeout = absl::Milliseconds(300);
constexpr size_t kCommandBytesMax = 300;

std::string DescribeHolder(const ProcessInfo& process) {
  const char* condition = "";
  if (process.state == 'T' || process.state == 't') condition = ", stopped";
  if (process.state == 'D') condition = ", stuck in the kernel";
  return absl::StrCat("held by pid ", process.pid, " (user ", process.user, ", started ",
                      DescribeDuration(absl::Ceil(process.age, absl::Seconds(1))), " ago",
                      condition, "): ", process.command.substr(0, kCommandBytesMax),
                      process.command.size() > kCommandBytesMax ? "..." : "");
}

void AddHolder(Error& error, const PortHolder& holder) {
  if (holder.processes.empty()) {
    error.Note(absl::StrCat("held by a process of user ", holder.user,
                            " that cannot be inspected from here"));
  } else {
    error.Note(DescribeHolder(holder.processes.front()));
  }
  if (holder.processes.size() > 1) {
    std::vector<pid_t> others;
    for (size_t i = 1; i < holder.processes.size(); ++i) others.push_back(holder.processes[i].pid);
    error.Note(absl::StrCat("the socket is shared with ", others.size() == 1 ? "pid " : "pids ",
                            absl::StrJoin(others, ", ")));
  }
  if (holder.use == PortHolder::Use::kConnected) {
    error.Note("it does not listen: the port is the local end of one of its connections");
  } else if (holder.use == PortHolder::Use::kBound) {
    error.Note("it has bound the port, but does not listen yet");
  }
}

absl::Status ExplainPortInUse(Error error, const Ip& ip, uint16_t port, absl::string_view flag) {
  const std::string other_port_advice =
      absl::StrCat("choose another port with ", flag, " (0 picks a free one)");
  const std::string ss_command = absl::StrCat("`sudo ss -tanp 'sport = :", port, "'` on the host");
  const std::optional<PortHolder> holder = FindPortHolder(ip, port);
  if (!holder) {
    return error.Note("the process that holds it cannot be seen from here, or has just closed it")
        .Hint(absl::StrCat("look with ", ss_command, ", or ", other_port_advice));
  }
  if (holder->use == PortHolder::Use::kClosing) {
    return error.Note("no process holds it: a connection from that port is still closing")
        .Hint("wait a minute, or " + other_port_advice);
  }
  AddHolder(error, *holder);
  if (holder->use == PortHolder::Use::kListening) {
    const Identity identity = Identify(holder->ip.is_wildcard() ? Ip::Loopback() : holder->ip, port,
                                       {Now() + kIdentifyTimeout});
    if (identity.kind == Identity::Kind::kStore) {
      return error.Note("that is a muster store: " + identity.description)
          .Hint(absl::StrCat(
              "see its jobs with `muster status --addr ",
              Endpoint{holder->ip.is_wildcard() ? "" : holder->ip.ToString(), port}.ToString(),
              "`; use it, stop it, or ", other_port_advice));
    }
  }
  return error.Hint(holder->processes.empty()
                        ? absl::StrCat("name it with ", ss_command, ", or ", other_port_advice)
                        : "stop that process, or " + other_port_advice);
}

}  // namespace

absl::StatusOr<Fd> BindPort(const Ip& ip, uint16_t port, absl::string_view port_flag) {
  SocketResult socket = Listen(ip, port);
  if (socket.error == 0) return std::move(socket.fd);
  const std::string headline = absl::StrCat(
      "cannot listen on ",
      ip.is_wildcard() ? absl::StrCat("port ", port) : Endpoint{ip.ToString(), port}.ToString(),
      ": ");
  switch (socket.error) {
    case EADDRINUSE:
      return ExplainPortInUse(
          {absl::StatusCode::kAlreadyExists, headline + "address already in use"}, ip, port,
          port_flag);
    case EACCES:
    case EPERM:
      return Error(absl::StatusCode::kPermissionDenied, headline + "permission denied")
          .Note(port < 1024
                    ? "ports below 1024 are privileged: they need root or CAP_NET_BIND_SERVICE"
                    : "a security policy on this host forbids it")
          .Hint(absl::StrCat("choose another port with ", port_flag));
    case EADDRNOTAVAIL:
    case EAFNOSUPPORT: {
      std::string own = "127.0.0.1";
      for (const Interface& interface : Interfaces()) {
        absl::StrAppend(&own, ", ", interface.ip.ToString(), " (", interface.name, ")");
      }
      return UsageError(headline + "that address is not on this host")
          .Note("this host has " + own)
          .Hint(
              "leave --bind out to listen on all of them; a cloud's public address is seldom on "
              "the host itself");
    }
    default:
      return Failure(headline + ErrnoText(socket.error));
  }
}

}  // namespace muster::net
