// `muster env`.
#include <map>

#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/error.h"
#include "base/identify.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/time.h"
#include "cli/client_flags.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "launcher/scheduler.h"

namespace muster::cli {
namespace {

// Returns nullopt where the client's own choice is better, or no scheduler started this process.
absl::StatusOr<std::optional<std::string>> JobOfScheduler() {
  MUSTER_ASSIGN_OR_RETURN(const FoundToken found, FindToken());
  if (JobFromEnvironment() || (found.token && !found.token->job().empty())) return std::nullopt;
  return launcher::SchedulersJobName();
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

}  // namespace

absl::Status Environment(Invocation& invocation) {
  Parser parser(
      invocation,
      {"",
       "Prints the variables that send an unchanged PyTorch script, or torchrun, to the\n"
       "store, and admits this host to the job there. A named job gets a port of its own, so\n"
       "that several can run at once.",
       "eval \"$(muster env)\"; RANK=0 WORLD_SIZE=2 python train.py\n"
       "eval \"$(muster env --job llama)\"; torchrun --nnodes 2 --node-rank 0 train.py"});
  ClientFlags flags(parser, "the store");
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  if (!flags.job) {
    MUSTER_ASSIGN_OR_RETURN(flags.job, JobOfScheduler());
  }
  MUSTER_ASSIGN_OR_RETURN(Client client, flags.Connect());
  MUSTER_ASSIGN_OR_RETURN(const int port, client.TorchPort());
  MUSTER_ASSIGN_OR_RETURN(Endpoint endpoint, Endpoint::Parse(client.address()));
  if (std::exchange(endpoint.port, static_cast<uint16_t>(port)) != port &&
      client.job() != kDefaultJob) {
    MUSTER_RETURN_IF_ERROR(CheckReachable(endpoint, client.job()));
  }

  const std::map<std::string, std::string> variables = {
      {"MUSTER_ADDR", client.address()},
      {"MUSTER_JOB", client.job()},
      {"MASTER_ADDR", endpoint.host},
      {"MASTER_PORT", absl::StrCat(port)},
      // Keeps rank 0 from hosting a store. Up to torch 2.5 it needs the next one too.
      {"TORCHELASTIC_USE_AGENT_STORE", "True"},
      {"TORCHELASTIC_RESTART_COUNT", Env("TORCHELASTIC_RESTART_COUNT").value_or("0")},
      {"PET_RDZV_ENDPOINT", endpoint.ToString()},
      {"PET_RDZV_CONF", "is_host=0"},
  };
  if (invocation.json) return PrintIfJson(invocation, "variables", variables);
  std::string text;
  for (const auto& [name, value] : variables) {
    absl::StrAppend(&text, "export ", name, "=", ShellWord(value), "\n");
  }
  return Print(text);
}

}  // namespace muster::cli
