#include "ssh/verdict.h"

#include <algorithm>
#include <functional>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "base/system/child_process.h"
#include "check/common/findings.h"
#include "launcher/agent/restart_policy.h"
#include "proto/attempt_result.h"
#include "ssh/wire_format.h"

namespace muster::ssh {
namespace {

// Each host's notes may differ, as ssh's reasons do. Those of a group of hosts are cut off here.
constexpr size_t kGroupNotesMax = 10;

absl::Status StatusOf(const HostOutcome& host) {
  return host.result ? FromFault(host.result->fault()) : host.failure;
}

void AddNoteOnce(const std::string& note, Error& error) {
  const std::vector<std::string>& notes = error.notes();
  if (notes.size() < kGroupNotesMax && std::count(notes.begin(), notes.end(), note) == 0)
    error.Note(note);
}

// Hosts whose errors have the same headline.
struct FailureGroup {
  Error NamingHosts() const { return Error(error).During(FoldHosts(logins)); }

  Error error;
  std::vector<std::string> logins;
};

// Groups the errors that `status_of` returns. The decisive host's group comes first.
std::vector<FailureGroup> GroupFailures(const Job& job, const Outcome& outcome,
                                        const std::function<absl::Status(size_t)>& status_of) {
  std::vector<size_t> order;
  for (size_t host = 0; host < job.logins.size(); ++host)
    order.insert(host == outcome.decisive_host ? order.begin() : order.end(), host);
  std::vector<FailureGroup> groups;
  std::map<std::string, size_t> indices_by_headline;
  for (const size_t host : order) {
    const absl::Status status = status_of(host);
    if (status.ok()) continue;
    const Error error(status);
    const auto [index, is_new] = indices_by_headline.try_emplace(error.headline(), groups.size());
    if (is_new) groups.push_back({error, {}});
    FailureGroup& group = groups[index->second];
    group.logins.push_back(job.logins[host]);
    for (const std::string& note : error.notes()) AddNoteOnce(note, group.error);
  }
  return groups;
}

size_t CountHosts(const Outcome& outcome, const std::function<bool(const HostOutcome&)>& counts) {
  return static_cast<size_t>(std::count_if(outcome.hosts.begin(), outcome.hosts.end(), counts));
}

bool WasStarted(const HostOutcome& host) { return host.was_started; }
bool HasSucceeded(const HostOutcome& host) { return host.result && StatusOf(host).ok(); }
bool HasNoResult(const HostOutcome& host) { return host.was_started && !host.result; }

// Returns whether the host ended as it did only because it was told to stop.
bool OnlyObeyed(const HostOutcome& host, const Outcome& outcome) {
  if (!host.was_stopped && outcome.stop_signal == 0) return false;
  if (!host.result) return host.was_stopped;
  const v1::AttemptRecord::Result result = ResultOf(host.result->ending());
  return host.was_stopped || result == v1::AttemptRecord::STOPPED ||
         result == v1::AttemptRecord::PREEMPTED;
}

Error StoppedBy(int signal) { return Failure("stopped by " + SignalName(signal)); }

// The signal came to this command, so the ending names no host.
v1::Ending EndingOfStop(int signal) {
  v1::Ending ending = launcher::EndingForSignal(StoppedBy(signal).headline(), "", signal);
  ending.clear_culprit_hosts();
  return ending;
}

// Returns whether `headline` is the cause of the job's ending, and names the host at fault.
bool NamesCulprit(const std::string& headline, const Outcome& outcome) {
  return std::ranges::any_of(outcome.hosts, [&](const HostOutcome& host) {
    if (!host.result) return false;
    const v1::Ending& ending = host.result->ending();
    return ending.cause() == headline && !ending.culprit_hosts().empty() &&
           absl::StrContains(headline, ending.culprit_hosts(0));
  });
}

// Fails if the hosts have ended in more than one run. A host that merely dropped out does not
// count, since the others may have gone on at a new store.
absl::Status RequireOneRun(const Job& job, const Outcome& outcome) {
  std::map<std::string, std::vector<std::string>> logins_by_run;
  for (size_t index = 0; index < outcome.hosts.size(); ++index) {
    const HostOutcome& host = outcome.hosts[index];
    if (host.result && host.result->has_attempt() &&
        (HasSucceeded(host) || host.result->ending().last()))
      logins_by_run[host.result->attempt().run_id()].push_back(job.logins[index]);
  }
  if (logins_by_run.size() < 2) return absl::OkStatus();
  Error error = Failure(
      absl::StrCat("the hosts ran ", logins_by_run.size(), " separate jobs instead of one"));
  for (const auto& [run, logins] : logins_by_run)
    AddNoteOnce(absl::StrCat(FoldHosts(logins), ": run ", Printable(run)), error);
  return error.Hint(
      "they reached different stores, or some came after the job had ended; --addr must lead every "
      "host to one store, or to a file that all share");
}

// Returns the first group's error, with a note for each other group. It names its hosts unless it
// is the word of all the nodes, or already names the host at fault.
Error SummariseFailures(const std::vector<FailureGroup>& groups, const Outcome& outcome) {
  if (groups.empty()) return Failure("no host gave a result");
  const bool is_unanimous = CountHosts(outcome, HasNoResult) == 0 &&
                            groups[0].logins.size() == CountHosts(outcome, WasStarted);
  Error error = is_unanimous || NamesCulprit(groups[0].error.headline(), outcome)
                    ? groups[0].error
                    : groups[0].NamingHosts();
  for (size_t i = 1; i < groups.size(); ++i) {
    Error other = groups[i].NamingHosts();
    error.Note(other.Hint("").OneLine());
  }
  return error;
}

launcher::Exit ExitWithoutStart(const Job& job, const Outcome& outcome) {
  if (!outcome.refusal.ok()) return {outcome.refusal};
  if (!outcome.decisive_host)
    return {.status = StoppedBy(outcome.stop_signal), .ending = EndingOfStop(outcome.stop_signal)};
  const auto failure_of = [&](size_t host) { return outcome.hosts[host].failure; };
  return {SummariseFailures(GroupFailures(job, outcome, failure_of), outcome)
              .Note(absl::StrCat("the job was not started, since it needs ",
                                 Count(static_cast<uint64_t>(job.nodes_min), "node")))};
}

// Marks a host's `nodes` as ones that cannot be used. Returns false if the report says so already.
bool MarkUnusable(const std::vector<check::Node*>& nodes) {
  for (check::Node* node : nodes) {
    if (!node->usable()) return false;
    node->set_usable(false);
    node->set_blamed(true);
    node->set_verdict(check::MISSING);
  }
  return true;
}

void AddMissingHosts(const std::vector<FailureGroup>& groups, check::Report& report) {
  std::vector<std::string> bad =
      ExpandHosts(report.bad_hosts()).value_or(std::vector<std::string>());
  for (const FailureGroup& group : groups) {
    check::AddFinding(report, check::MISSING, {}, group.NamingHosts())
        .mutable_hosts()
        ->Assign(group.logins.begin(), group.logins.end());
    bad.insert(bad.end(), group.logins.begin(), group.logins.end());
  }
  // MISSING is the most severe verdict, so its findings come first.
  auto& findings = *report.mutable_findings();
  std::rotate(findings.pointer_begin(), findings.pointer_end() - std::ssize(groups),
              findings.pointer_end());
  std::vector<std::string> good;
  for (const check::Node& node : report.nodes()) {
    if (node.usable()) good.push_back(node.list_name());
  }
  report.set_good_hosts(FoldHosts(good));
  report.set_bad_hosts(FoldHosts(bad));
  report.set_verdict(check::MISSING);
  report.set_passed(false);
}

}  // namespace

launcher::Exit VerdictOfRun(const Job& job, const Outcome& outcome,
                            std::vector<std::string>& warnings) {
  launcher::Exit exit;
  if (CountHosts(outcome, WasStarted) == 0) exit = ExitWithoutStart(job, outcome);
  exit.job = job.name;
  exit.status.Update(RequireOneRun(job, outcome));
  if (!exit.status.ok()) return exit;
  for (const HostOutcome& host : outcome.hosts) {
    if (host.result && host.result->has_attempt() &&
        (!exit.attempt || exit.attempt->number() < host.result->attempt().number()))
      exit.attempt = host.result->attempt();
  }

  // A launcher succeeds only if all the workers of an attempt have. A host without a result matters
  // all the same, unless the others are enough to have been that attempt's nodes.
  const size_t successes = CountHosts(outcome, HasSucceeded);
  if (successes > 0 && (CountHosts(outcome, HasNoResult) == 0 ||
                        (exit.attempt && successes >= exit.attempt->node_count()))) {
    const auto own_error = [&](size_t host) {
      return outcome.hosts[host].result ? StatusOf(outcome.hosts[host]) : absl::OkStatus();
    };
    for (const FailureGroup& group : GroupFailures(job, outcome, own_error))
      warnings.push_back(group.NamingHosts().Text());
    return exit;
  }

  // A host that only obeyed a signal says nothing of the cause, unless all did.
  const bool all_obeyed =
      CountHosts(outcome, [&](const HostOutcome& host) {
        return host.was_started && !HasSucceeded(host) && !OnlyObeyed(host, outcome);
      }) == 0;
  const auto tells_cause = [&](size_t index) {
    const HostOutcome& host = outcome.hosts[index];
    return host.was_started && !HasSucceeded(host) && (all_obeyed || !OnlyObeyed(host, outcome));
  };
  const std::vector<FailureGroup> groups = GroupFailures(job, outcome, [&](size_t host) {
    return tells_cause(host) ? StatusOf(outcome.hosts[host]) : absl::OkStatus();
  });
  Error error = SummariseFailures(groups, outcome);
  if (all_obeyed && outcome.stop_signal != 0) {
    error = StoppedBy(outcome.stop_signal);
    exit.ending = EndingOfStop(outcome.stop_signal);
  }
  if (successes > 0) error.Note("the other nodes say that the job succeeded");
  exit.status = error;
  for (size_t host = 0; host < outcome.hosts.size(); ++host) {
    const std::optional<TaskResult>& result = outcome.hosts[host].result;
    if (!all_obeyed && tells_cause(host) && result && result->has_ending() &&
        (!exit.ending || host == outcome.decisive_host))
      exit.ending = result->ending();
  }
  return exit;
}

absl::StatusOr<check::Report> VerdictOfCheck(const Job& job, const Outcome& outcome) {
  if (outcome.stop_signal != 0) return StoppedBy(outcome.stop_signal);
  MUSTER_RETURN_IF_ERROR(outcome.refusal);
  std::optional<check::Report> report;
  for (const HostOutcome& host : outcome.hosts) {
    if (!host.result || !host.result->has_report() || (report && !report->passed())) continue;
    if (!report.emplace().ParseFromString(host.result->report()))
      return Failure("a node's report cannot be read");
  }
  if (!report && CountHosts(outcome, WasStarted) > 0) {
    const auto own_error = [&](size_t index) {
      const HostOutcome& host = outcome.hosts[index];
      return host.was_stopped ? absl::OkStatus() : StatusOf(host);
    };
    return SummariseFailures(GroupFailures(job, outcome, own_error), outcome);
  }
  if (!report) report.emplace();
  const bool has_passed = report->passed();
  std::map<std::string, std::vector<check::Node*>> by_login;
  for (check::Node& node : *report->mutable_nodes()) by_login[node.list_name()].push_back(&node);
  const std::vector<FailureGroup> groups = GroupFailures(job, outcome, [&](size_t index) {
    const HostOutcome& host = outcome.hosts[index];
    absl::Status status = StatusOf(host);
    if (status.ok() && has_passed && !(host.result && host.result->passed()))
      status = Failure("its own report says that the check failed");
    return !status.ok() && MarkUnusable(by_login[job.logins[index]]) ? status : absl::OkStatus();
  });
  if (!groups.empty()) AddMissingHosts(groups, *report);
  return *report;
}

}  // namespace muster::ssh
