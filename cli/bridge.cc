// The process behind a Python client: `muster python-bridge ADDRESS JOB`, with a Unix socket as its
// standard input. It holds the session, so the client needs neither gRPC nor threads, and stays in
// touch with the store whatever its interpreter is doing. Only python/muster may rely on this.
//
// The bridge reads one line of JSON, with the program's `token`, `command`, `all_attempts` and
// `job_is_unnamed`. It writes one, with the address, the job, `job_is_named`, `job_token`, and this
// host's `network` and `host_addresses`, or an error. Then each byte that it reads carries a
// socket, which is a channel for one call at a time: a line with a Request, then lines with
// Replies, all as JSON. Closing a channel cancels its call. A byte without a socket means goodbye.
// If the parent dies without one, so does the bridge, and the store sees a crash.
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/error.h"
#include "base/fd.h"
#include "base/this_host.h"
#include "base/token_file.h"
#include "cli/commands.h"
#include "client/session.h"
#include "proto/messages.h"

namespace muster::cli {
namespace {

// Forked children keep the parent's end of the socket open, so its death must be looked for.
constexpr int kParentPollMilliseconds = 200;

void SendReply(int channel, const v1::Reply& reply) { WriteAll(channel, ToJson(reply) + "\n"); }

v1::Reply FailedReply(const absl::Status& error) {
  v1::Reply reply;
  *reply.mutable_error() = ToProblem(error);
  return reply;
}

bool ReadLine(int channel, std::string& line) {
  line.clear();
  std::array<char, 65536> buffer{};
  while (!line.ends_with('\n')) {
    const ssize_t got = read(channel, buffer.data(), buffer.size());
    if (got <= 0) return false;
    line.append(buffer.data(), static_cast<size_t>(got));
  }
  return true;
}

void ServeChannel(Session* session, const Fd& channel) {
  const int fd = channel.get();
  const Session::Hooks hooks = {[fd](const std::string& text) {
                                  v1::Reply reply;
                                  reply.mutable_progress()->set_message(text);
                                  SendReply(fd, reply);
                                },
                                [fd] {
                                  pollfd closed = {fd, POLLRDHUP, 0};
                                  return poll(&closed, 1, 0) > 0;
                                }};
  for (std::string line; ReadLine(fd, line);) {
    v1::Request request;
    absl::StatusOr<v1::Reply> reply =
        UsageError("an argument has the wrong type or is out of range");
    if (FromJson(line, request)) {
      // Here `waited` stands for the call's timeout, which not every request has a field for.
      const absl::Duration timeout = FromProto(request.waited());
      request.clear_waited();
      reply = session->Call(std::move(request), timeout, hooks);
    }
    SendReply(fd, reply.ok() ? *reply : FailedReply(reply.status()));
  }
}

absl::StatusOr<std::unique_ptr<Session>> StartSession(const std::string& address,
                                                      const std::string& job, pid_t parent) {
  std::string line;
  ReadLine(STDIN_FILENO, line);
  const nlohmann::json settings = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!settings.is_object()) return UsageError("only the Python client starts a bridge");
  return Session::Create({.address = address,
                          .job = job,
                          .token = settings.value("token", ""),
                          .all_attempts = settings.value("all_attempts", false),
                          .command = settings.value("command", std::vector<std::string>())},
                         parent, settings.value("job_is_unnamed", false));
}

// What takes the place of MUSTER_TOKEN for torchrun's workers. Empty if that is not set.
std::string JobToken(const std::string& job) {
  const FoundToken found = FindToken().value_or(FoundToken());
  if (!found.given || !found.token) return "";
  const absl::StatusOr<Token> narrowed = found.token->ForJob(job);
  return narrowed.ok() ? narrowed->Text() : "";
}

// Returns false at the end of the input. `channel` stays invalid for a goodbye.
bool ReceiveChannel(Fd& channel) {
  char byte = 0;
  iovec data = {&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  if (recvmsg(STDIN_FILENO, &message, 0) <= 0) return false;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
    channel = Fd(fd);
  }
  return true;
}

}  // namespace

int RunBridge(const std::vector<std::string>& arguments) {
  if (arguments.size() != 2) return ExitCode(UsageError("only the Python client starts a bridge"));
  // Schedulers signal every process of a job. The parent decides what comes of that.
  for (const int number : {SIGPIPE, SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2}) {
    signal(number, SIG_IGN);
  }
  const pid_t parent = getppid();
  const auto session = StartSession(arguments[0], arguments[1], parent);
  if (!session.ok()) {
    SendReply(STDIN_FILENO, FailedReply(session.status()));
    return ExitCode(session.status());
  }
  std::vector<std::string> host_addresses;
  for (const Interface& interface : Interfaces()) host_addresses.push_back(interface.ip.ToString());
  const nlohmann::json greeting = {{"address", (*session)->endpoint().ToString()},
                                   {"job", (*session)->job()},
                                   {"job_is_named", (*session)->job_is_named()},
                                   {"job_token", JobToken((*session)->job())},
                                   {"network", NetworkIdentity()},
                                   {"host_addresses", host_addresses}};
  WriteAll(STDIN_FILENO,
           greeting.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) + "\n");

  for (pollfd input = {STDIN_FILENO, POLLIN, 0}; getppid() == parent;) {
    if (poll(&input, 1, kParentPollMilliseconds) <= 0) continue;
    Fd channel;
    if (!ReceiveChannel(channel)) break;
    if (!channel.valid()) {
      (*session)->Close();
      break;
    }
    std::thread(ServeChannel, session->get(), std::move(channel)).detach();
  }
  _exit(0);  // Channels' threads may still use the session.
}

}  // namespace muster::cli
