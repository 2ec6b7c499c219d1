// `muster check`, which runs the cluster check here or on each host, and prints and saves the
// report.

#include <filesystem>

#include "absl/strings/str_replace.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/limits.h"
#include "base/log_queue.h"
#include "check/check_nodes.h"
#include "check/report/render_report.h"
#include "cli/commands/commands.h"
#include "cli/commands/over_ssh.h"
#include "cli/flags/check_flags.h"
#include "cli/flags/hosting_flags.h"
#include "cli/print_result.h"
#include "proto/messages.h"
#include "ssh/run_on_hosts.h"
#include "ssh/verdict.h"

namespace muster::cli {
namespace {

// Under --ssh all the nodes start at once, so one that has not come after this long never will.
constexpr absl::Duration kCheckTimeoutOverSsh = absl::Minutes(1);

absl::StatusOr<check::NodeVerdict> CheckThisNode(CheckRequest request,
                                                 absl::Duration default_timeout) {
  MUSTER_ASSIGN_OR_RETURN(const discovery::RendezvousConfig config,
                          ResolveRendezvous(request.rendezvous));
  request.options.credentials = config.credentials;
  request.options.hosts_required = config.hosts_from_user;
  // The other nodes depend on this one, and on the store that it may host.
  const QueuedConsole console;
  discovery::StoreLocator locator(config);
  return CheckNodes(locator, request.options, request.timeout.value_or(default_timeout));
}

// Returns the arguments of `muster` on each host, without the flags that name a file to be read on
// this machine.
std::vector<std::string> CheckWordsForHosts(const std::vector<std::string>& arguments) {
  std::vector<std::string> words = {"check"};
  for (size_t i = 0; i < arguments.size(); ++i) {
    const size_t equals = arguments[i].find('=');
    const std::string name = absl::StrReplaceAll(arguments[i].substr(0, equals), {{"_", "-"}});
    if (name != "--hosts" && name != "--token-file") {
      words.push_back(arguments[i]);
    } else if (equals == std::string::npos) {
      ++i;
    }
  }
  return words;
}

absl::StatusOr<check::NodeVerdict> CheckOverSsh(const CheckRequest& request,
                                                const Invocation& invocation) {
  MUSTER_ASSIGN_OR_RETURN(ssh::Job job,
                          MakeSshJob(request.logins, CheckWordsForHosts(invocation.arguments),
                                     request.rendezvous, /*program=*/nullptr));
  job.login_time = request.timeout.value_or(job.login_time);
  absl::StatusOr<check::Report> report;
  MUSTER_RETURN_IF_ERROR(ssh::RunOnHosts(job, [&](const ssh::Outcome& outcome) {
    report = ssh::VerdictOfCheck(job, outcome);
    return report.status();
  }));
  MUSTER_RETURN_IF_ERROR(report.status());
  return check::NodeVerdict{check::MakeSummary(*report), *report};
}

// An earlier check's files must not pass for those of one that gave no report. A file that is also
// this command's --hosts is the user's list, and stays.
void RemoveEarlierReport(const CheckRequest& request, const std::vector<std::string>& arguments) {
  namespace fs = std::filesystem;
  std::string list;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i] == "--hosts" && i + 1 < arguments.size()) list = arguments[i + 1];
    if (arguments[i].starts_with("--hosts="))
      list = arguments[i].substr(arguments[i].find('=') + 1);
  }
  for (const std::optional<std::string>& path :
       {request.page, request.good_hosts, request.bad_hosts}) {
    std::error_code ignored;
    if (!path || !fs::is_regular_file(*path, ignored) || fs::equivalent(*path, list, ignored))
      continue;
    if (fs::is_symlink(*path, ignored) || !fs::remove(*path, ignored))
      WriteOutputFile(*path, "").IgnoreError();
  }
}

}  // namespace

absl::Status CheckAsTask(Invocation& invocation, ssh::Task& task) {
  MUSTER_ASSIGN_OR_RETURN(CheckRequest request, ParseCheckFlags(invocation));
  task.Place(request.rendezvous);
  request.options.wants_report = task.sends_report();
  MUSTER_ASSIGN_OR_RETURN(const check::NodeVerdict verdict,
                          CheckThisNode(request, kCheckTimeoutOverSsh));
  task.SendResult(verdict.summary.passed(), verdict.report);
  return absl::OkStatus();
}

absl::StatusOr<int> Check(Invocation& invocation) {
  MUSTER_ASSIGN_OR_RETURN(CheckRequest request, ParseCheckFlags(invocation));
  request.options.wants_report = invocation.json || request.page;
  absl::StatusOr<check::NodeVerdict> checked =
      request.ssh ? CheckOverSsh(request, invocation) : CheckThisNode(request, kDefaultTimeout);
  // Without --ssh, the files may hold the report that other nodes have just written.
  if (!checked.ok() && request.ssh) RemoveEarlierReport(request, invocation.arguments);
  MUSTER_ASSIGN_OR_RETURN(check::NodeVerdict verdict, std::move(checked));
  const check::Summary& summary = verdict.summary;
  const check::Report report = std::move(verdict.report).value_or(check::Report());

  MUSTER_RETURN_IF_ERROR(
      Print(invocation.json ? SortJson(ToJson(report)) + "\n" : check::Render(summary)));
  if (request.page)
    MUSTER_RETURN_IF_ERROR(WriteOutputFile(*request.page, check::RenderHtml(report)));
  if (request.good_hosts)
    MUSTER_RETURN_IF_ERROR(WriteOutputFile(*request.good_hosts, summary.good_hosts() + "\n"));
  if (request.bad_hosts)
    MUSTER_RETURN_IF_ERROR(WriteOutputFile(*request.bad_hosts, summary.bad_hosts() + "\n"));
  return summary.passed() ? 0 : 1;
}

}  // namespace muster::cli
