#include "cli/commands/over_ssh.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/random.h"
#include "base/token_file.h"
#include "ssh/environment.h"

namespace muster::cli {
namespace {

constexpr absl::Duration kSshLoginTime = absl::Seconds(30);

absl::Status RefusePlacingFlags(const discovery::RendezvousFlags& flags) {
  const char* flag = flags.standalone                   ? "--standalone"
                     : flags.node_rank                  ? "--node-rank"
                     : flags.master_address             ? "--master-addr"
                     : flags.endpoint && !flags.address ? "--rdzv-endpoint"
                     : flags.is_host                    ? "--rdzv-conf is_host"
                     : !flags.bind.is_wildcard()        ? "--bind"
                                                        : nullptr;
  if (flag == nullptr) return absl::OkStatus();
  return UsageError(absl::StrCat("--ssh contradicts ", flag))
      .Hint("leave it out: --ssh gives each host its place, and finds the addresses that work");
}

// Entries that differ only in their ports would count as one host, and ssh would use neither port.
absl::Status RefusePorts(const std::vector<std::string>& logins) {
  for (const std::string& login : logins) {
    const size_t space = login.find(' ');
    if (space == std::string::npos) continue;
    return UsageError(absl::StrCat("--hosts: ", Quoted(login.substr(space + 1)), " after ",
                                   Quoted(login.substr(0, space)),
                                   " looks like a port, which --ssh does not take from the list"))
        .Hint(
            "give each host an alias with its HostName and Port in ~/.ssh/config, and list the "
            "aliases; if it is a count of slots, leave it out");
  }
  return absl::OkStatus();
}

absl::Status ChooseSshSize(const discovery::RendezvousFlags& flags, ssh::Job& job) {
  const auto hosts = static_cast<int>(job.logins.size());
  const std::string listed = "--hosts names " + Count(job.logins.size(), "host");
  if (flags.nodes_min > hosts) {
    return UsageError(
        absl::StrCat(flags.nodes_source, " asks for ", flags.nodes_min, " nodes, but ", listed));
  }
  // Each host would run the whole job by itself.
  if (flags.nodes_max == 1 && hosts > 1 && !job.is_check)
    return UsageError(absl::StrCat(flags.nodes_source, " asks for 1 node, but ", listed));
  const bool takes_all = job.is_check || flags.nodes_max == 0;
  job.nodes_min = job.is_check ? 1 : takes_all ? hosts : flags.nodes_min;
  job.nodes_max = takes_all ? hosts : flags.nodes_max;
  return absl::OkStatus();
}

bool IsLoopbackAddress(const std::string& address) {
  return std::ranges::any_of(Endpoint::ParseList(address).value_or(std::vector<Endpoint>()),
                             [](const Endpoint& store) {
                               const std::optional<Ip> ip = Ip::Parse(store.host);
                               return ip ? ip->is_loopback() : store.host == "localhost";
                             });
}

// The hosts get a token that opens this job alone. Only one that starts the store gets the user's
// own, so that commands such as `muster stop` work from this machine.
absl::Status ChooseSshNameAndToken(const discovery::RendezvousFlags& flags, ssh::Job& job) {
  MUSTER_ASSIGN_OR_RETURN(FoundToken found,
                          FindToken(flags.credentials.token, flags.credentials.token_source));
  const bool is_hosted = !job.address || job.address->starts_with("file://");
  if (is_hosted && !found.token)
    found.token = found.given ? Token::Random() : MakeUserToken().value_or(Token::Random());
  const std::optional<std::string> named = flags.job ? flags.job : Env("MUSTER_JOB");
  job.name = named.value_or("ssh-" + RandomHex(8));
  if (!found.token) {
    job.store_token = job.token = found.given ? kNoToken : "";
    return absl::OkStatus();
  }
  if (!named || is_hosted) job.name = found.token->Qualify(job.name);
  MUSTER_ASSIGN_OR_RETURN(const Token token, found.token->ForJob(job.name));
  job.token = token.Text();
  job.store_token = is_hosted ? found.token->Text() : job.token;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ssh::Job> MakeSshJob(std::vector<std::string> logins,
                                    const std::vector<std::string>& words,
                                    const discovery::RendezvousFlags& flags,
                                    const launcher::Program* program) {
  if (logins.empty())
    return UsageError("--ssh needs --hosts")
        .Hint("give a host file, or a list such as gpu-[01-04]");
  MUSTER_RETURN_IF_ERROR(RefusePorts(logins));
  MUSTER_RETURN_IF_ERROR(RefusePlacingFlags(flags));
  const launcher::Options defaults;
  ssh::Job job;
  job.logins = std::move(logins);
  job.is_check = program == nullptr;
  job.login_time = kSshLoginTime;
  job.silence_limit = flags.silence_limit;
  job.grace = defaults.grace;
  job.stop_signals = defaults.stop_signals;
  job.address = flags.address ? flags.address : Env("MUSTER_ADDR");
  if (job.address && job.logins.size() > 1 && IsLoopbackAddress(*job.address)) {
    return UsageError(absl::StrCat(flags.address ? "--addr" : "MUSTER_ADDR", " is ",
                                   Quoted(*job.address), ", which each host would take for itself"))
        .Hint(
            "give an address that the hosts can reach, or none, so that one of them hosts the "
            "store");
  }
  MUSTER_RETURN_IF_ERROR(ChooseSshSize(flags, job));
  MUSTER_RETURN_IF_ERROR(ChooseSshNameAndToken(flags, job));
  MUSTER_ASSIGN_OR_RETURN(job.prepare, ssh::DescribeEnvironment(program));
  job.prepare.mutable_words()->Assign(words.begin(), words.end());
  if (absl::string_view path = job.address ? *job.address : absl::string_view();
      absl::ConsumePrefix(&path, "file://"))
    job.prepare.set_rendezvous_file(std::string(path));
  return job;
}

absl::StatusOr<int> RunSshTask(const std::vector<std::string>& words) {
  if (words.empty()) return UsageError("this command is for --ssh alone");
  MUSTER_ASSIGN_OR_RETURN(ssh::Task task, ssh::Task::Attach());
  Invocation invocation;
  invocation.command = words[0];
  invocation.arguments.assign(words.begin() + 1, words.end());
  const absl::Status status =
      invocation.command == "run" ? RunAsTask(invocation, task) : CheckAsTask(invocation, task);
  if (!status.ok()) task.SendResult(launcher::Exit{status});
  return ExitCode(status);
}

}  // namespace muster::cli
