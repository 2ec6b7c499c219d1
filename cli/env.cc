// `muster env`.
#include <unistd.h>

#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/address.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/identify.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/time.h"
#include "cli/client_flags.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "client/session.h"
#include "discovery/scheduler.h"
#include "proto/messages.h"

namespace muster::cli {
namespace {

constexpr const char* kNotHost = "is_host=0";

// Returns nullopt where the client's own choice is better, or no scheduler started this process.
absl::StatusOr<std::optional<std::string>> JobOfScheduler() {
  if (JobFromEnvironment()) return std::nullopt;
  MUSTER_ASSIGN_OR_RETURN(const FoundToken found, FindToken());
  const std::optional<std::string> job = discovery::SchedulersJobName();
  return job && found.token ? found.token->Qualify(*job) : job;
}

// Zero if the process has gone.
pid_t ParentOf(pid_t pid) {
  const std::string stat = ReadFile(absl::StrCat("/proc/", pid, "/stat")).value_or("");
  // After the name come the state and the parent.
  const std::vector<std::string> fields = absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ');
  pid_t parent = 0;
  return fields.size() > 2 && fields[1] != "Z" && absl::SimpleAtoi(fields[2], &parent) ? parent : 0;
}

bool IsGoneOrAncestor(pid_t pid) {
  pid_t ancestor = getppid();
  while (ancestor != 0 && ancestor != pid) ancestor = ParentOf(ancestor);
  return ancestor == pid || ParentOf(pid) == 0;
}

// In a job without a name, it also says if the calling shell is to be rank 0.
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

// PyTorch would try a closed port for minutes, and then say only that it timed out.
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

// It sets `job` to the one that was asked for, also if it then fails.
absl::Status PrintVariables(Invocation& invocation, std::optional<std::string>& job) {
  Parser parser(
      invocation,
      {"",
       "Prints the variables that send an unchanged PyTorch script, or torchrun, to the\n"
       "store, and admits this host to the job there. A named job gets a port of its own, so\n"
       "that several can run at once. If MUSTER_TOKEN is set, it becomes that job's token.",
       "eval \"$(muster env)\"; RANK=0 WORLD_SIZE=2 python train.py\n"
       "eval \"$(muster env --job llama)\"; torchrun --nnodes 2 --node-rank 0 train.py"});
  ClientFlags flags(parser, "the store");
  // Before --token-file sets it.
  const bool shell_has_token = Env(kTokenVariable).has_value();
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  if (!flags.job) {
    MUSTER_ASSIGN_OR_RETURN(flags.job, JobOfScheduler());
  }
  job = flags.job;
  MUSTER_ASSIGN_OR_RETURN(const auto session, Session::Create(flags.Options()));
  MUSTER_ASSIGN_OR_RETURN(const int port, AskForPort(*session));
  Endpoint endpoint = session->endpoint();
  if (std::exchange(endpoint.port, static_cast<uint16_t>(port)) != port &&
      session->job() != kDefaultJob) {
    MUSTER_RETURN_IF_ERROR(CheckReachable(endpoint, session->job()));
  }

  std::map<std::string, std::string> variables = {
      {"MUSTER_ADDR", session->endpoint().ToString()},
      {"MUSTER_JOB", session->job()},
      {"MASTER_ADDR", endpoint.host},
      {"MASTER_PORT", absl::StrCat(port)},
      // Keeps rank 0 from hosting a store. Up to torch 2.5 it needs the next one too.
      {"TORCHELASTIC_USE_AGENT_STORE", "True"},
      {"TORCHELASTIC_RESTART_COUNT", Env("TORCHELASTIC_RESTART_COUNT").value_or("0")},
      {"PET_RDZV_ENDPOINT", endpoint.ToString()},
      {"PET_RDZV_CONF", kNotHost},
  };
  // The token's job would become a named one, in which the processes of two jobs meet.
  if (!session->job_is_named() && session->job() != kDefaultJob) variables.erase("MUSTER_JOB");
  // Workers inherit the shell's variables, which end up in experiment trackers and crash reports.
  if (const std::optional<Token> token = session->token(); token && shell_has_token) {
    MUSTER_ASSIGN_OR_RETURN(const Token narrowed, token->ForJob(session->job()));
    variables[kTokenVariable] = narrowed.Text();
  }
  if (invocation.json) return PrintIfJson(invocation, "variables", variables);
  std::string text;
  for (const auto& [name, value] : variables) {
    absl::StrAppend(&text, "export ", name, "=", ShellWord(value), "\n");
  }
  return Print(text);
}

}  // namespace

absl::Status Environment(Invocation& invocation) {
  std::optional<std::string> job;
  const absl::Status status = PrintVariables(invocation, job);
  if (status.ok() || invocation.json || invocation.listed_flags) return status;
  Error error(status);
  std::string text;
  // A script that carries on must not do so in the job of an earlier `muster env`.
  if (Env("PET_RDZV_CONF") == kNotHost) {
    text = "unset MASTER_ADDR MASTER_PORT PET_RDZV_ENDPOINT\n";
    if (job) absl::StrAppend(&text, "export MUSTER_JOB=", ShellWord(*job), "\n");
    if (absl::IsPermissionDenied(status) && Env(kTokenVariable)) {
      error.Note(
          "an earlier `muster env` in this shell set MUSTER_TOKEN to its own job's token; set the "
          "first token again, or run each job in a subshell");
    }
  }
  // `eval` takes no notice of this command's exit code, only of what it prints.
  if (isatty(STDOUT_FILENO) == 0) Print(text + "false\n").IgnoreError();
  return error;
}

}  // namespace muster::cli
