#include "discovery/torch_variables.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/identify_listener.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/scheduler_job.h"
#include "base/socket.h"
#include "base/this_host.h"
#include "base/time.h"
#include "base/token_file.h"
#include "client/session.h"
#include "discovery/node_environment.h"
#include "discovery/scheduler_allocation.h"
#include "proto/messages.h"

namespace muster::discovery {
namespace {

constexpr const char* kNotHost = "is_host=0";

bool IsGoneOrAncestor(pid_t pid) {
  pid_t ancestor = getppid();
  while (ancestor != 0 && ancestor != pid) ancestor = ParentOf(ancestor);
  return ancestor == pid || ParentOf(pid) == 0;
}

// Asks the store for the job's TCPStore port. In an unnamed job the request also says whether the
// calling shell will run rank 0, so that the store can notice two jobs starting on one port. An
// earlier such shell on this host is replaced if it has exited or is an ancestor of this process.
absl::StatusOr<int> AskForPort(Session& session) {
  v1::Request request;
  v1::TorchPortRequest& port = *request.mutable_torch_port();
  if (!session.job_is_named() && Env("RANK") == "0") {
    port.mutable_rank_zero()->set_host(HostName());
    port.mutable_rank_zero()->set_pid(static_cast<uint32_t>(getppid()));
  }
  absl::StatusOr<v1::Reply> reply = session.Call(request);
  if (const v1::Problem problem = ToProblem(reply.status());
      problem.missing_size() == 1 && problem.missing(0).hosts(0) == HostName() &&
      IsGoneOrAncestor(static_cast<pid_t>(problem.missing(0).pid()))) {
    port.set_replaces_rank_zero(true);
    reply = session.Call(request);
  }
  MUSTER_RETURN_IF_ERROR(reply.status());
  return static_cast<int>(reply->number());
}

// Fails unless a store answers at `endpoint`. PyTorch would try a closed port for minutes, and then
// say only that it timed out.
absl::Status CheckReachable(const Endpoint& endpoint, const std::string& job) {
  constexpr absl::Duration kTime = absl::Seconds(5);
  Error error(absl::StatusCode::kUnavailable, absl::StrCat("cannot reach ", endpoint.ToString(),
                                                           ", the port of job ", Quoted(job)));
  for (const Ip& ip : Resolve(endpoint.host, {Now() + kTime}).value_or(std::vector<Ip>())) {
    const Identity identity = Identify(ip, endpoint.port, {Now() + kTime});
    if (identity.kind == Identity::Kind::kStore) return absl::OkStatus();
    error.Note(absl::StrCat(ip.ToString(), ": ", identity.description));
  }
  return error.Hint(
      "open the store's job ports to this host, by default 29401-29499, or use `muster://` or "
      "`muster run`, which need none");
}

}  // namespace

absl::StatusOr<std::optional<std::string>> JobOfScheduler(const Credentials& credentials) {
  if (Env("MUSTER_JOB") || SchedulersJobName(Variables::OfThisProcess(), ReadPodIdentity()))
    return std::nullopt;
  const NodeEnvironment environment = ReadNodeEnvironment(credentials);
  MUSTER_ASSIGN_OR_RETURN(const FoundToken found, environment.token);
  const std::optional<Allocation> allocation =
      ReadAllocation(environment, 0).value_or(std::nullopt);
  if (!allocation) return std::nullopt;
  if (!allocation->warning.empty()) PrintWarning(allocation->warning);
  if (allocation->job == kDefaultJob) return std::nullopt;
  return found.token ? found.token->Qualify(allocation->job) : allocation->job;
}

absl::StatusOr<std::map<std::string, std::string>> RequestTorchVariables(
    const ClientOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const auto session, Session::Create(options));
  MUSTER_ASSIGN_OR_RETURN(const int port, AskForPort(*session));
  Endpoint endpoint = session->endpoint();
  if (std::exchange(endpoint.port, static_cast<uint16_t>(port)) != port &&
      session->job() != kDefaultJob) {
    MUSTER_RETURN_IF_ERROR(CheckReachable(endpoint, session->job()));
  }

  std::map<std::string, std::string> variables = {
      {"MUSTER_ADDR", session->address()},
      {"MUSTER_JOB", session->job()},
      {"MASTER_ADDR", endpoint.host},
      {"MASTER_PORT", absl::StrCat(port)},
      // This keeps rank 0 from hosting a store. Up to torch 2.5, it works only if the next variable
      // is set too.
      {"TORCHELASTIC_USE_AGENT_STORE", "True"},
      {"TORCHELASTIC_RESTART_COUNT", Env("TORCHELASTIC_RESTART_COUNT").value_or("0")},
      {"PET_RDZV_ENDPOINT", endpoint.ToString()},
      {"PET_RDZV_CONF", kNotHost},
  };
  // If the job's name came only from the token, MUSTER_JOB is left out. Setting it would make the
  // job a named one, where the store no longer keeps the processes of two different jobs apart.
  if (!session->job_is_named() && session->job() != kDefaultJob) variables.erase("MUSTER_JOB");
  // The token is narrowed to this job, since workers inherit the shell's variables, and those end
  // up in experiment trackers and crash reports.
  if (const std::optional<Token> token = session->token(); token && Env(kTokenVariable)) {
    MUSTER_ASSIGN_OR_RETURN(const Token narrowed, token->ForJob(session->job()));
    variables[kTokenVariable] = narrowed.Text();
  }
  return variables;
}

bool HasEarlierTorchVariables() { return Env("PET_RDZV_CONF") == kNotHost; }

}  // namespace muster::discovery
