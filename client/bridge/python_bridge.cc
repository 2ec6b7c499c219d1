#include "client/bridge/python_bridge.h"

#include <malloc.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cmath>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>
#include <thread>

#include "absl/strings/str_cat.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/file_io.h"
#include "base/message_text.h"
#include "base/network_interfaces.h"
#include "base/this_host.h"
#include "base/token_file.h"
#include "base/version.h"
#include "client/bridge/call_channel.h"
#include "client/build_requests.h"
#include "client/proto_conversion.h"
#include "client/session.h"
#include "proto/messages.h"

namespace muster::bridge {
namespace {

// The bridge polls for its parent's death. It cannot rely on the socket closing, because the
// parent's forked children keep it open.
constexpr int kParentPollMilliseconds = 200;
// Freed memory is given back to the system after a call that has used this much. After a smaller
// one it is kept, because the next call would only have to fetch it again.
constexpr size_t kTrimAfterBytes = size_t{4} << 20;

v1::Reply FailedReply(const absl::Status& error) {
  v1::Reply reply;
  *reply.mutable_error() = ToProblem(error);
  return reply;
}

absl::Status WrongType(absl::string_view argument = "an argument") {
  return UsageError(absl::StrCat(argument, " has the wrong type or is out of range"));
}

// Stores the argument `name` in `value`, or returns an error that names it.
template <typename Value>
absl::Status ReadArgument(const nlohmann::json& fields, const char* name, Value& value) {
  try {
    fields.at(name).get_to(value);
    return absl::OkStatus();
  } catch (const nlohmann::json::exception&) {
    return WrongType(Quoted(name));
  }
}

// This is the same for an int that may be null. The JSON library alone would silently convert 1.5
// or 2^40 to an int.
absl::Status ReadArgument(const nlohmann::json& fields, const char* name,
                          std::optional<int>& value) {
  if (fields.at(name).is_null()) return absl::OkStatus();
  double number = 0;
  MUSTER_RETURN_IF_ERROR(ReadArgument(fields, name, number));
  if (number != std::floor(number) || number < INT_MIN || number > INT_MAX) {
    return WrongType(Quoted(name));
  }
  value = static_cast<int>(number);
  return absl::OkStatus();
}

// This and the next two functions throw nlohmann::json::exception for a malformed call.
absl::StatusOr<JoinOptions> ReadJoinOptions(const nlohmann::json& fields) {
  JoinOptions options;
  MUSTER_RETURN_IF_ERROR(ReadArgument(fields, "world_size", options.world_size));
  MUSTER_RETURN_IF_ERROR(ReadArgument(fields, "world_size_min", options.world_size_min));
  MUSTER_RETURN_IF_ERROR(ReadArgument(fields, "rank", options.rank));
  std::optional<int> rank_count;
  MUSTER_RETURN_IF_ERROR(ReadArgument(fields, "rank_count", rank_count));
  options.rank_count = rank_count.value_or(options.rank_count);
  MUSTER_RETURN_IF_ERROR(ReadArgument(fields, "world_size_source", options.world_size_source));
  MUSTER_RETURN_IF_ERROR(ReadArgument(fields, "hosts", options.hosts));
  MUSTER_RETURN_IF_ERROR(ReadArgument(fields, "agree", options.agree));
  // The package has already converted the rest to numbers and booleans.
  options.timeout = absl::Seconds(fields.at("timeout").get<double>());
  options.last_call = absl::Seconds(fields.at("last_call").get<double>());
  options.hold_place = absl::Seconds(fields.at("hold_place").get<double>());
  fields.at("sized_in_nodes").get_to(options.sized_in_nodes);
  fields.at("fail_on_conflict").get_to(options.fail_on_conflict);
  return options;
}

Variables ReadVariables(const nlohmann::json& fields) {
  return Variables(fields.at("variables").get<std::map<std::string, std::string>>());
}

absl::StatusOr<v1::Reply> AnswerCall(Session& session, CallChannel& channel, std::string line,
                                     const Session::Hooks& hooks) {
  MUSTER_RETURN_IF_ERROR(channel.ReadData());
  const std::string verb = line.substr(0, line.find(' '));
  line.erase(0, verb.size());
  if (verb == "join") {
    const nlohmann::json fields = nlohmann::json::parse(line);
    MUSTER_ASSIGN_OR_RETURN(const JoinOptions options, ReadJoinOptions(fields));
    MUSTER_ASSIGN_OR_RETURN(v1::Request request,
                            MakeJoinRequest(options, session.job(), ReadVariables(fields)));
    return session.Call(std::move(request), options.timeout, hooks);
  }
  if (verb == "launched") {
    const Variables variables = ReadVariables(nlohmann::json::parse(line));
    v1::Reply reply;
    reply.set_number(IsLaunchedWorker(session.job(), variables) ? 1 : 0);
    return reply;
  }
  if (verb == "active_address") {
    v1::Reply reply;
    reply.add_values(session.endpoint().ToString());
    return reply;
  }
  if (verb != "call") {
    return Failure("the Python package and this executable are of different versions")
        .Hint("install the muster-store wheel again, which brings its own executable");
  }
  v1::Request request;
  if (!FromJson(line, request)) return WrongType();
  MUSTER_RETURN_IF_ERROR(channel.MoveDataInto(request));
  // Here `waited` stands for the call's timeout, which not every request has a field for.
  const absl::Duration timeout = FromProto(request.waited());
  request.clear_waited();
  return session.Call(std::move(request), timeout, hooks);
}

// Answers the calls on one channel, one at a time, until the channel closes.
void ServeChannel(Session* session, const Fd& socket) {
  const int fd = socket.get();
  CallChannel channel(fd);
  const Session::Hooks hooks = {[&channel](const std::string& text) {
                                  v1::Reply reply;
                                  reply.mutable_progress()->set_message(text);
                                  channel.Send(std::move(reply));
                                },
                                [fd] {
                                  pollfd closed = {fd, POLLRDHUP, 0};
                                  return poll(&closed, 1, 0) > 0;
                                }};
  while (std::optional<std::string> line = channel.ReadLine()) {
    absl::StatusOr<v1::Reply> reply;
    try {
      reply = AnswerCall(*session, channel, *std::move(line), hooks);
    } catch (const nlohmann::json::exception&) {
      reply = WrongType();
    }
    channel.Send(reply.ok() ? *std::move(reply) : FailedReply(reply.status()));
    if (channel.TakeMemoryUsed() >= kTrimAfterBytes) malloc_trim(0);
  }
}

absl::StatusOr<std::unique_ptr<Session>> StartSession(const std::string& address,
                                                      const std::string& job, pid_t parent) {
  const std::string line = CallChannel(STDIN_FILENO).ReadLine().value_or("");
  const nlohmann::json settings = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!settings.is_object()) return UsageError("only the Python client starts a bridge");
  return Session::Create({.address = address,
                          .job = job,
                          .token = settings.value("token", ""),
                          .all_attempts = settings.value("all_attempts", false),
                          .command = settings.value("command", std::vector<std::string>())},
                         parent, settings.value("job_is_unnamed", false));
}

// Returns the token of `job` alone, which replaces MUSTER_TOKEN for torchrun's workers. Returns ""
// if that variable holds no token that opens `job`.
std::string JobToken(const std::string& job) {
  const FoundToken found = FindToken().value_or(FoundToken());
  if (!found.given || !found.token) return "";
  const absl::StatusOr<Token> narrowed = found.token->ForJob(job);
  return narrowed.ok() ? narrowed->Text() : "";
}

void SendGreeting(nlohmann::json greeting) {
  greeting["version"] = Version();
  WriteAll(STDIN_FILENO,
           greeting.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) + "\n");
}

// Reads one byte from stdin, and stores the socket that came with it in `channel`. That stays
// invalid if none came, which means goodbye. Returns false at the end of the input.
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
  // Schedulers signal every process of a job. The bridge ignores that, and leaves the response to
  // its parent.
  for (const int number : {SIGPIPE, SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2}) {
    signal(number, SIG_IGN);
  }
  // malloc_trim() gives back all that is free only in the main heap, so the threads get no others.
  mallopt(M_ARENA_MAX, 1);
  const pid_t parent = getppid();
  const auto session = StartSession(arguments[0], arguments[1], parent);
  if (!session.ok()) {
    SendGreeting(nlohmann::json::parse(ToJson(FailedReply(session.status()))));
    return ExitCode(session.status());
  }
  std::vector<std::string> host_addresses;
  for (const Interface& interface : Interfaces()) host_addresses.push_back(interface.ip.ToString());
  SendGreeting({{"address", (*session)->address()},
                {"job", (*session)->job()},
                {"job_is_named", (*session)->job_is_named()},
                {"job_token", JobToken((*session)->job())},
                {"join_variables", kJoinVariables},
                {"network", NetworkIdentity()},
                {"host_addresses", host_addresses}});

  for (pollfd input = {STDIN_FILENO, POLLIN, 0}; getppid() == parent;) {
    if (poll(&input, 1, kParentPollMilliseconds) <= 0) continue;
    Fd channel;
    if (!ReceiveChannel(channel)) break;
    if (!channel.valid()) {
      WriteAll(STDIN_FILENO, absl::StrCat(absl::ToDoubleSeconds((*session)->TimeToClose()), "\n"));
      (*session)->Close();
      break;
    }
    std::thread(ServeChannel, session->get(), std::move(channel)).detach();
  }
  _exit(0);  // Channels' threads may still use the session.
}

}  // namespace muster::bridge
